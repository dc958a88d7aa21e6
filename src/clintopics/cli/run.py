"""The commands `run` and `demo`: they run the flow, and end with a summary."""

from __future__ import annotations

import os
import shlex
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from clintopics.cli.brief import print_brief
from clintopics.cli.options import (
    DEMO_WORKSPACE,
    Assignments,
    Config,
    Inputs,
    Json,
    WorkspaceFolder,
    file_and_overrides,
    load_command_settings,
)
from clintopics.cli.output import (
    console,
    format_number,
    new_table,
    print_json,
    print_line,
    program,
    short_path,
)
from clintopics.cli.status import UNHEALTHY, print_rollback_notice
from clintopics.cli.topics import topic_table
from clintopics.schemas.errors import ClintopicsError

if TYPE_CHECKING:
    from clintopics.results import Run
    from clintopics.schemas.settings import Settings, TextStage
    from clintopics.tasks.monitoring.health import Health

_TOPICS_SHOWN = 10
_TERMS_SHOWN = 5
_METRIC_FORMATS = {
    "test_perplexity": ",.1f",
    "valid_perplexity": ",.1f",
    "dead_topics": ".0f",
    "words_per_second": ",.0f",
    "fit_seconds": ",.1f",
}
_DEFAULT_METRIC_FORMAT = ".3f"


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
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 3 if the workspace is unhealthy afterwards.")
    ] = False,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Train the models on the whole corpus, and publish the tables."""
    from clintopics.tasks.monitoring.watching import load_settings_for_attempt

    file, overrides = file_and_overrides(config, assignments, workspace, inputs)
    settings = load_settings_for_attempt(file, overrides, trial=bool(until))
    health = _run_and_summarise(settings, until, cold=cold, purge=purge, as_json=as_json)
    if strict and not health.healthy:
        for problem in health.problems:
            print(f"Unhealthy: {problem}", file=sys.stderr)
        raise typer.Exit(UNHEALTHY)


def demo(
    assignments: Assignments = None, workspace: WorkspaceFolder = None, as_json: Json = False
) -> None:
    """Run on synthetic notes, apart from real runs.

    It has demo-workspace and an MLflow experiment of its own.
    """
    from clintopics.example import write_example

    config = write_example(workspace or DEMO_WORKSPACE)
    settings = load_command_settings(config, assignments, workspace=None)  # the file names it
    _run_and_summarise(settings, as_json=as_json)


def _run_and_summarise(
    settings: Settings,
    until: TextStage | None = None,
    *,
    cold: bool = False,
    purge: bool = False,
    as_json: bool,
) -> Health:
    """Runs the flow, prints its summary, and returns the workspace's health afterwards."""
    from clintopics.api import run_flow
    from clintopics.tasks.monitoring.health import check_health

    try:
        finished = run_flow(settings, until, cold=cold, purge=purge)
    except KeyboardInterrupt:
        print("Interrupted. Earlier runs are unchanged.", file=sys.stderr)
        raise
    health = check_health(settings)
    if as_json:
        _print_summary_as_json(finished, health)
    else:
        _print_summary(finished, settings)
    return health


def _print_summary_as_json(run: Run, health: Health) -> None:
    if run.manifest["status"] == "held_back":
        print(_why_held_back(run), file=sys.stderr)
    print_json(
        {
            "run_id": run.run_id,
            "path": run.path,
            "status": run.status,
            "metrics": _metrics(run),
            "healthy": health.healthy,
        }
    )


def _why_held_back(run: Run) -> str:
    return "Held back: " + "\n  ".join(run.manifest["objections"])


def _print_summary(run: Run, settings: Settings) -> None:
    from clintopics.tasks.workspace.run_folder import RunFolder
    from clintopics.tasks.workspace.workspace import Workspace

    manifest = run.manifest
    print_line()
    if run.status == "unchanged" and manifest["status"] == "held_back":
        print_line("Nothing has changed since a run that was held back, so it still is.")
    elif run.status == "unchanged":
        print_line("Nothing has changed since the last run. `--cold` trains again all the same.")
    else:
        _print_topics(run)
        _print_metrics(run)
        _print_counts(manifest)
        _print_advice(manifest)
        _print_changes(run)
    if manifest["status"] == "held_back":
        print_line(_why_held_back(run))
    elif manifest["purge"] and run.status == "promoted":
        print_line("The purge is complete.")
    print_rollback_notice(settings.workspace)
    _print_where_to_look(run, settings)
    if run.status in ("promoted", "held_back"):
        print_brief(Workspace(settings.workspace), RunFolder(run.path), earlier=[])


def _metrics(run: Run) -> dict[str, dict[str, float]]:
    """Returns the metrics of each model."""
    return {model: summary["metrics"] for model, summary in run.manifest["models"].items()}


def _print_topics(run: Run) -> None:
    """Prints the most prevalent topics of the first model that has any."""
    for model, summary in run.manifest["models"].items():
        if summary["topics"]:
            console().print(topic_table(run, model, terms=_TERMS_SHOWN, limit=_TOPICS_SHOWN))
            return


def _print_metrics(run: Run) -> None:
    """Prints a table with a row for each metric and a column for each model."""
    by_model = _metrics(run)
    if not by_model:
        return
    table = new_table("metric", *by_model)
    for column in table.columns[1:]:
        column.justify = "right"
    names = dict.fromkeys(name for metrics in by_model.values() for name in metrics)
    for name in names:
        number_format = _METRIC_FORMATS.get(name, _DEFAULT_METRIC_FORMAT)
        cells = [format_number(metrics.get(name), number_format) for metrics in by_model.values()]
        table.add_row(name, *cells)
    console().print(table)
    if len(by_model) > 1:
        print_line("Perplexities compare between runs of one model; the models' protocols differ.")


def _print_counts(manifest: dict[str, Any]) -> None:
    """Prints what became of the records, and how much text was left out as boilerplate."""
    counts = manifest["counts"]
    notes = "synthetic notes" if manifest["synthetic"] else "notes"
    rejected = f"{counts['rejected']:,} rejected"
    reasons = [f"{count:,} {reason}" for reason, count in manifest["rejections"].items()]
    if reasons:
        rejected += f" ({', '.join(reasons)})"
    print_line(f"{counts['records']:,} records: {counts['notes']:,} {notes}, {rejected}.")

    further_lines = counts["records"] - counts["notes"] - counts["rejected"]
    if further_lines:
        print_line(f"The other {further_lines:,} records are further lines of those notes.")

    left_out = []
    if counts.get("template_words"):
        share = counts["template_words"] / counts["words"]
        left_out.append(f"templates ({share:.1%} of the words) but for their mentions")
    if counts.get("copied_words"):
        left_out.append(f"copied text ({counts['copied_words'] / counts['words']:.1%})")
    if left_out:
        print_line(f"Left out: {', and '.join(left_out)}. The table boilerplate lists them.")


def _print_advice(manifest: dict[str, Any]) -> None:
    """Prints what the user may want to act on: stop words, warnings, notes without words."""
    if manifest["suggested_stopwords"] and not manifest["synthetic"]:
        words = ", ".join(manifest["suggested_stopwords"])
        print_line(f"Common words: {words}. Add any that carry no meaning to clean.stopwords.")
    warnings = manifest["warnings"]
    if warnings:
        print_line(f"{len(warnings)} warning(s), printed above and kept in manifest.json.")
    without_words = manifest["counts"].get("without_words")
    if without_words:
        print_line(f"{without_words:,} notes have no known word, and so no topics or score.")


def _print_changes(run: Run) -> None:
    """Prints how the notes and topics differ from the parent run's, and the gate's remarks."""
    manifest = run.manifest
    drift = manifest["drift"]
    if drift:
        print_line(
            f"Since {manifest['parent_run_id']}: {drift['new_notes']:,.0f} new or changed notes, "
            f"{drift['deleted_notes']:,.0f} deleted, {drift['new_words']:,.0f} new words."
        )
        for (model,), lineage in run.topic_lineage.group_by("model", maintain_order=True):
            start = manifest["models"][model]["start"]
            statuses = lineage["status"].to_list()
            counts = [f"{statuses.count(status)} {status}" for status in ("kept", "new", "retired")]
            print_line(f"{model} started {start}. Its topics: {', '.join(counts)}.")
    for remark in manifest["remarks"]:
        print_line(remark)


def _print_where_to_look(run: Run, settings: Settings) -> None:
    """Prints the paths of the results, and the commands that show them."""
    print_line(f"Run {run.run_id}: {run.status}")
    print_line(f"  Tables:  {short_path(run.path)}")
    if run.status == "partial":
        return

    latest = settings.workspace / "latest"
    current = short_path(latest)
    workspace = shlex.quote(short_path(settings.workspace))
    topics_command = f"{program('clintopics')} topics --workspace {workspace}"
    if latest.resolve() != run.path.resolve():
        current += f" (still {latest.resolve().name})"
        topics_command += f" --run {run.run_id}"

    print_line(f"  Report:  {short_path(run.report)}")
    print_line(f"  Current: {current}")
    print_line(f"  Topics:  {topics_command}")
    _print_mlflow_link(settings)


def _print_mlflow_link(settings: Settings) -> None:
    """Prints the link to the runs and, unless a UI is known to run, the command that starts one."""
    from clintopics.tasks.config.mlflow_store import SERVED_UI_FILE, is_server, tracking_uri
    from clintopics.tasks.tracking.view import find_links

    with suppress(ClintopicsError):  # it has answered a moment ago, and the run is done
        print_line(f"  MLflow:  {find_links(settings).runs}")
    tracking = settings.tracking
    if is_server(tracking) or (settings.workspace / SERVED_UI_FILE).exists():
        return
    command = f"MLFLOW_DISABLE_TELEMETRY=true {program('mlflow')} ui"
    if os.environ.get("MLFLOW_TRACKING_URI"):  # it may hold a password
        command = f'MLFLOW_BACKEND_STORE_URI="$MLFLOW_TRACKING_URI" {command}'
    elif short_path(tracking.folder) != ".":  # MLflow finds a store in the working directory
        command += f" --backend-store-uri {shlex.quote(tracking_uri(tracking))}"
    print_line(f"           after {command}")
