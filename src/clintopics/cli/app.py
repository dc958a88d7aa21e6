"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated, Literal

import typer

from clintopics.cli.options import (
    DEMO_WORKSPACE,
    Assignments,
    Config,
    Inputs,
    Json,
    WorkspaceFolder,
    overrides_of,
    settings_of,
)
from clintopics.schemas.errors import ClintopicsError

app = typer.Typer(
    help="Topic and language models of clinical notes. Start with `clintopics demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("clintopics"))
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


@app.command()
def run(
    inputs: Inputs = None,
    until: Annotated[
        Literal["ingest", "clean", "phrases", "corpus"] | None,
        typer.Option("--until", "-u", help="Stop after this stage."),
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Train the models on the whole corpus, and publish the tables."""
    from clintopics.cli.running import run_and_show

    run_and_show(settings_of(inputs, assignments, config, workspace), until, as_json=as_json)


@app.command()
def demo(
    assignments: Assignments = None, workspace: WorkspaceFolder = None, as_json: Json = False
) -> None:
    """Run on synthetic notes, apart from real runs.

    It has demo-workspace and an MLflow experiment of its own.
    """
    from clintopics.cli.running import run_and_show
    from clintopics.example import prepare

    config = prepare(workspace or DEMO_WORKSPACE)
    run_and_show(settings_of(None, assignments, config, None), None, as_json=as_json)


@app.command()
def preview(
    inputs: Inputs = None,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, help="Notes to show.")] = 5,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Show how the input is understood. Writes nothing."""
    from clintopics.cli.preview import show_preview

    show_preview(settings_of(inputs, assignments, config, workspace), rows, as_json=as_json)


@app.command()
def phrases(
    inputs: Inputs = None,
    rows: Annotated[
        int | None, typer.Option("--rows", "-n", min=1, help="Notes to show; by default all.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Print the mentions found, highlighted.

    `-` reads one note from standard input.
    """
    from clintopics.cli.phrases import show_phrases

    piped = inputs == ["-"]
    settings = settings_of(None if piped else inputs, assignments, config, workspace)
    show_phrases(settings, rows, piped=piped, as_json=as_json)


@app.command()
def topics(
    model: Annotated[
        str | None, typer.Option("--model", "-m", help="By default the first.")
    ] = None,
    topic: Annotated[int | None, typer.Option("--topic", "-t", help="Only this topic id.")] = None,
    terms: Annotated[int, typer.Option("--terms", "-n", min=1, help="Terms in each list.")] = 10,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Print the current topics."""
    from clintopics.api import load
    from clintopics.cli.topics import show_topics

    current = load(settings_of(None, assignments, config, workspace).workspace)
    show_topics(current, model=model, topic=topic, terms=terms, as_json=as_json)


@app.command()
def init(
    inputs: Inputs = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Write a commented clintopics.toml for this input."""
    from clintopics.cli.init import write_settings

    write_settings(
        inputs or [], overrides_of(assignments), config, workspace, force=force, as_json=as_json
    )


@app.command()
def serve(
    demo: Annotated[bool, typer.Option("--demo", help="Serve the synthetic example.")] = False,
    cron: Annotated[
        str | None, typer.Option(help="The schedule, in UTC; by default 02:00.")
    ] = None,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535)] = 4200,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Retrain every night.

    Starts Prefect, a worker with nightly-retrain, and the MLflow UI, on 127.0.0.1.
    """
    from clintopics.cli.serving import serve_and_show
    from clintopics.example import prepare

    if demo:
        config, workspace = prepare(workspace or DEMO_WORKSPACE), None
    ports = prefect_port, mlflow_port
    serve_and_show(config, overrides_of(assignments), workspace, ports, cron, as_json=as_json)


def main() -> None:
    log = logging.getLogger("clintopics")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="clintopics")
    except ClintopicsError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
