"""`clintopics run` and `demo`: runs the flow quietly, and ends with a summary."""

import os
import shlex
import sys
from typing import Any

from clintopics.api import run_flow
from clintopics.cli.output import console, near, print_json, program, say, table
from clintopics.cli.topics import topic_table
from clintopics.results import Run
from clintopics.schemas.settings import Settings, TextStage
from clintopics.tasks.config.mlflow_store import tracking_uri

_TOPICS_SHOWN = 10
_FORMATS = {
    "test_perplexity": ",.1f",
    "valid_perplexity": ",.1f",
    "dead_topics": ".0f",
    "words_per_second": ",.0f",
}


def run_and_show(
    settings: Settings,
    until: TextStage | None = None,
    *,
    cold: bool = False,
    purge: bool = False,
    as_json: bool,
) -> None:
    try:
        run = run_flow(settings, until, cold=cold, purge=purge)
    except KeyboardInterrupt:
        print("Interrupted. Earlier runs are unchanged.", file=sys.stderr)
        raise
    manifest = run.manifest
    metrics = {name: facts["metrics"] for name, facts in manifest["models"].items()}
    if as_json:
        for objection in manifest["objections"] if manifest["status"] == "held_back" else []:
            print(f"Held back: {objection}", file=sys.stderr)
        print_json(
            {"run_id": run.run_id, "path": run.path, "status": run.status, "metrics": metrics}
        )
        return

    say()
    if run.status == "unchanged":
        say("Nothing has changed since the last run. `--cold` trains again all the same.")
    else:
        for model in [name for name, facts in manifest["models"].items() if facts["topics"]][:1]:
            console().print(topic_table(run, model, terms=5, most=_TOPICS_SHOWN))
        if metrics:
            _show_metrics(metrics)
        _show_counts(manifest)
        _show_changes(run)
    if manifest["status"] == "held_back":
        for objection in manifest["objections"]:
            say(f"Held back: {objection}")
        say(f"To use it all the same: {program('clintopics')} promote {run.run_id}")
    _show_places(run, settings)


def _show_metrics(metrics: dict[str, dict[str, float]]) -> None:
    listing = table("metric", *metrics)
    for column in listing.columns[1:]:
        column.justify = "right"
    for metric in dict.fromkeys(name for values in metrics.values() for name in values):
        style = _FORMATS.get(metric, ".3f")
        cells = [
            format(values[metric], style) if metric in values else "" for values in metrics.values()
        ]
        listing.add_row(metric, *cells)
    console().print(listing)
    if len(metrics) > 1:
        say("Perplexities compare between runs of one model; the models' protocols differ.")


def _show_counts(manifest: dict[str, Any]) -> None:
    counts = manifest["counts"]
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in manifest["rejections"].items())
    notes = "synthetic notes" if manifest["synthetic"] else "notes"
    say(
        f"{counts['records']:,} records: {counts['notes']:,} {notes}, "
        f"{counts['rejected']:,} rejected{f' ({reasons})' if reasons else ''}."
    )
    if lines := counts["records"] - counts["notes"] - counts["rejected"]:
        say(f"The other {lines:,} records are further lines of those notes.")
    if counts.get("template_words") or counts.get("copied_words"):
        templates, copied = (counts[f"{k}_words"] / counts["words"] for k in ("template", "copied"))
        say(
            f"Left out: templates ({templates:.1%} of the words) but for their mentions, and "
            f"copied text ({copied:.1%}). The table boilerplate lists them."
        )
    if (suggested := manifest["suggested_stopwords"]) and not manifest["synthetic"]:
        say(f"Common words; add those that say nothing to clean.stopwords: {', '.join(suggested)}.")
    if manifest["warnings"]:
        say(f"{len(manifest['warnings'])} warning(s), printed above and kept in manifest.json.")
    if counts.get("without_words"):
        say(f"{counts['without_words']:,} notes have no known word, and so no topics or score.")


def _show_changes(run: Run) -> None:
    manifest = run.manifest
    if drift := manifest["drift"]:
        say(
            f"Since {manifest['parent_run_id']}: {drift['new_notes']:,.0f} new or changed notes, "
            f"{drift['deleted_notes']:,.0f} deleted, {drift['new_words']:,.0f} new words."
        )
        for (model,), rows in run.topic_lineage.group_by("model", maintain_order=True):
            counts = ", ".join(
                f"{(rows['status'] == s).sum()} {s}" for s in ("kept", "new", "retired")
            )
            say(f"{model} started {manifest['models'][model]['start']}. Its topics: {counts}.")
    for remark in manifest["remarks"]:
        say(remark)


def _show_places(run: Run, settings: Settings) -> None:
    say(f"Run {run.run_id}: {run.status}")
    say(f"  Tables:  {near(run.path)}")
    if run.status == "partial":
        return
    say(f"  Report:  {near(run.report)}")
    current = settings.workspace / "latest"
    earlier = (
        "" if current.resolve() == run.path.resolve() else f" (still {current.resolve().name})"
    )
    say(f"  Current: {near(current)}{earlier}")
    workspace, which = shlex.quote(near(settings.workspace)), earlier and f" --run {run.run_id}"
    say(f"  Topics:  {program('clintopics')} topics --workspace {workspace}{which}")
    experiment = f"experiment {settings.tracking.experiment}"
    if os.environ.get("MLFLOW_TRACKING_URI"):
        say(f"  MLflow:  {experiment} at MLFLOW_TRACKING_URI")
        return
    here = near(settings.tracking.folder) == "."
    store = "" if here else f" --backend-store-uri {shlex.quote(tracking_uri(settings.tracking))}"
    say(f"  MLflow:  MLFLOW_DISABLE_TELEMETRY=true {program('mlflow')} ui{store}   # {experiment}")
