"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import logging
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

import typer

from clintopics.cli.options import (
    DEMO_WORKSPACE,
    Assignments,
    Config,
    Inputs,
    Json,
    ModelChoice,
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
    cold: Annotated[bool, typer.Option("--cold", help="Train from scratch.")] = False,
    purge: Annotated[
        bool, typer.Option("--purge", help="With --cold: remove all that has seen deleted notes.")
    ] = False,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Train the models on the whole corpus, and publish the tables."""
    from clintopics.cli.running import run_and_show

    settings = settings_of(inputs, assignments, config, workspace)
    run_and_show(settings, until, cold=cold, purge=purge, as_json=as_json)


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
    run_and_show(settings_of(None, assignments, config, None), as_json=as_json)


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
    model: ModelChoice = None,
    topic: Annotated[int | None, typer.Option("--topic", "-t", help="Only this topic id.")] = None,
    terms: Annotated[int, typer.Option("--terms", "-n", min=1, help="Terms in each list.")] = 10,
    examples: Annotated[
        bool, typer.Option("--examples", "-e", help="Print the most typical notes of --topic.")
    ] = False,
    run_id: Annotated[
        str | None, typer.Option("--run", metavar="RUN_ID", help="Of this run, not the current.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help='Give --topic a name that stays with it; "" removes it.')
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Print the current topics."""
    from clintopics.cli.topics import give_name, show_examples, show_topics
    from clintopics.results import Run, topic_model
    from clintopics.tasks.workspace.workspace import Workspace

    place = Workspace(settings_of(None, assignments, config, workspace).workspace)
    chosen = place.run(run_id)
    model = topic_model(chosen.manifest(), model, topic)
    if name is not None:
        give_name(place, model, topic, name)
    if examples:
        show_examples(Run(chosen.path), model, topic, as_json=as_json)
    else:
        show_topics(Run(chosen.path), model=model, topic=topic, terms=terms, as_json=as_json)


@app.command()
def score(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT", help="Files, folders or globs.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="For the tables.")
    ] = None,
    audit: Annotated[
        str | None, typer.Option(metavar="FIELD", help="List the notes whose value is implausible.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Apply the current models to new notes."""
    from clintopics.api import resolve_settings
    from clintopics.cli.scoring import score_and_show

    settings = resolve_settings(
        inputs, overrides_of(assignments), config, workspace, new_notes=True
    )
    score_and_show(settings, output, audit, as_json=as_json)


@app.command()
def suggest(
    text: Annotated[str, typer.Argument(help="The start of a note.", show_default=False)] = "",
    metadata: Annotated[
        list[str] | None, typer.Option("--with", metavar="FIELD=VALUE", help="Repeatable.")
    ] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="Next words to list.")] = 10,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Draw up to N further words instead.")
    ] = None,
    temperature: Annotated[float, typer.Option(help="Below 1 keeps to likely words.")] = 1.0,
    seed: Annotated[int | None, typer.Option(min=0, help="Repeats a sample.")] = None,
    model: ModelChoice = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Print the likeliest next words, or a sampled continuation."""
    from clintopics.cli.scoring import prompt_of, show_next_words, show_sample

    prompt = prompt_of(
        settings_of(None, assignments, config, workspace), text, metadata or [], model
    )
    if sample:
        words = prompt.continuation(sample, temperature=temperature, seed=seed)
        show_sample(prompt, words, as_json=as_json)
    else:
        show_next_words(prompt, count, as_json=as_json)


@app.command()
def compare(
    inputs: Inputs = None,
    grid: Annotated[
        list[str] | None, typer.Option("--grid", "-g", metavar="KEY=A,B", help="Repeatable.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Train and score every combination of some settings.

    It publishes nothing. Run it again to resume.
    """
    from clintopics.api import settings_file
    from clintopics.cli.comparing import compare_and_show

    overrides = overrides_of(assignments)
    overrides |= {"input.paths": inputs} if inputs else {}
    overrides |= {"workspace": workspace} if workspace else {}
    compare_and_show(grid or [], settings_file(config), overrides, as_json=as_json)


@app.command()
def runs(
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """List the runs, the newest first."""
    from clintopics.cli.runs import show_runs

    show_runs(settings_of(None, assignments, config, workspace), as_json=as_json)


@app.command()
def promote(
    run_id: Annotated[str | None, typer.Argument(show_default=False)] = None,
    release: Annotated[bool, typer.Option("--release", help="End a rollback.")] = False,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Make a run current.

    An earlier run stays current, night after night, until --release.
    """
    from clintopics.cli.runs import promote_and_show

    settings = settings_of(None, assignments, config, workspace)
    promote_and_show(settings, run_id, release=release, as_json=as_json)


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
