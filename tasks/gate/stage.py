"""The stage `gate`: compares the run with its parent, and decides whether it may replace it.

Each check yields findings. An objection holds the run back, and a remark is only recorded.
"""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clintopics.schemas.manifest import ManifestUpdate, ModelSummary
from clintopics.schemas.settings import GateSettings
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import log
from clintopics.tasks.gate.drift import have_same_words, measure_drift
from clintopics.tasks.gate.perplexity import compare_perplexities
from clintopics.tasks.workspace.run_folder import RunFolder

_SCORE_NAMES = {"diversity": "topic diversity", "npmi": "NPMI, weighted by prevalence,"}


class Finding(NamedTuple):
    """What a check found."""

    text: str
    is_objection: bool


def run_gate(context: RunContext) -> None:
    """Adds its objections, remarks and drift to those that `check-input` left in the manifest."""
    parent = context.parent
    drift = measure_drift(context.run, parent, context.settings) if parent else {}
    findings = list(_compare_with_parent(context, parent, drift)) if parent else []
    if not context.settings.gate.enabled:
        findings = [_remark(finding.text) for finding in findings]

    rolled_back_to = context.workspace.state().rolled_back_to if parent else None
    if rolled_back_to:
        remedy = "`clintopics promote --release` ends that"
        findings.append(_objection(f"The workspace was rolled back to {rolled_back_to}; {remedy}."))

    objections = [finding.text for finding in findings if finding.is_objection]
    remarks = [finding.text for finding in findings if not finding.is_objection]
    if objections or context.run.draft_manifest().objections:
        workspace = shlex.quote(str(context.workspace.path))
        command = f"clintopics promote {context.run.run_id} --workspace {workspace}"
        objections.append(f"If that was meant, accept the run with: {command}")
        if context.purge:
            log.warning("Warning: nothing is purged until this run or a later one is promoted.")
    context.run.update_manifest(
        ManifestUpdate(
            objections=objections, rolled_back=bool(rolled_back_to), remarks=remarks, drift=drift
        )
    )


def _compare_with_parent(
    context: RunContext, parent: RunFolder, drift: dict[str, float]
) -> Iterator[Finding]:
    yield from _check_topics(context, parent)
    yield from _check_named_topics(context)
    yield from _check_new_notes(drift, context.settings.gate)
    if have_same_words(context.run, parent):
        yield from _check_training_words(context, parent)
        yield from _check_perplexity(context, parent)
    else:
        yield _remark(
            "Perplexity and the number of training words were not checked, as cleaning or the "
            "lexicon changed."
        )


def _objection(text: str) -> Finding:
    return Finding(text, is_objection=True)


def _remark(text: str) -> Finding:
    return Finding(text, is_objection=False)


def _check_training_words(context: RunContext, parent: RunFolder) -> Iterator[Finding]:
    """Objects if the training words have become much fewer, although the notes have not."""
    now = context.run.draft_manifest().counts
    before = parent.manifest().counts
    fewest = 1 - context.settings.gate.lost_notes
    has_enough_notes = now["notes"] >= fewest * before["notes"]
    if has_enough_notes and now["train_words"] < fewest * before["train_words"]:
        change = f"fell from {before['train_words']:,} to {now['train_words']:,}"
        yield _objection(f"The training words {change} (gate.lost_notes).")


def _check_topics(context: RunContext, parent: RunFolder) -> Iterator[Finding]:
    """Objects if a model's topics have become less diverse or less coherent."""
    settings = context.settings
    models = context.run.draft_manifest().models
    earlier = parent.manifest()
    limits = {"diversity": settings.gate.diversity}
    if earlier.settings["evaluate"]["reference"] == settings.evaluate.reference:
        limits["npmi"] = settings.gate.npmi

    # The first release chose its topics by their NPMI, so its scores are no measure for ours.
    is_upgrade = "profile" not in earlier.settings["tpm"]

    for name in sorted(models.keys() & earlier.models.keys()):
        now = _topic_scores(context.run, name, models[name])
        before = _topic_scores(parent, name, earlier.models[name])
        for score, limit in limits.items():
            if score in now and score in before and now[score] < before[score] - limit:
                change = f"fell from {before[score]:.3f} to {now[score]:.3f}"
                text = f"{name}'s {_SCORE_NAMES[score]} {change} (gate.{score})."
                yield Finding(text, is_objection=not is_upgrade)
        if models[name].topics and "npmi" in before and "npmi" not in now:
            yield _objection(f"All of {name}'s topics are dead.")


def _topic_scores(run: RunFolder, name: str, summary: ModelSummary) -> dict[str, float]:
    """Returns a model's diversity and NPMI, as far as it has them.

    NPMI is weighted by prevalence, or a topic that hardly a note uses could decide the night.
    """
    scores = {}
    if summary.topics:
        scores["diversity"] = summary.metrics["topic_diversity"]
    live = run.read("topics", name).drop_nulls("npmi")
    if len(live):
        scores["npmi"] = float(np.average(live["npmi"], weights=live["prevalence"] + 1e-12))
    return scores


def _check_named_topics(context: RunContext) -> Iterator[Finding]:
    """Remarks on each topic that a user has named, and that has retired."""
    names = context.workspace.state().topic_names
    retired = context.run.scan("topic_lineage").filter(status="retired")
    for model, topic_id in retired.select("model", "topic_id").collect().iter_rows():
        if topic_id in names.get(model, {}):
            yield _remark(f"{model}'s topic {topic_id}, which has a name of yours, has retired.")


def _check_perplexity(context: RunContext, parent: RunFolder) -> Iterator[Finding]:
    """Objects if a model predicts the unchanged validation notes worse than its parent."""
    now = context.run.draft_manifest().models
    before = parent.manifest().models
    for name in sorted(now.keys() & before.keys()):
        if _protocol(now[name]) != _protocol(before[name]):
            yield _remark(f"{name}'s perplexity was not checked, as it is measured in another way.")
            continue
        found = compare_perplexities(context.run, parent, name)
        if found is None:
            yield _remark(f"{name}'s perplexity was not checked, as all validation notes changed.")
            continue
        text = (
            f"{name}'s perplexity on {found.notes:,} unchanged validation notes is "
            f"{found.new:.1f}, against the current run's {found.parent:.1f}"
        )
        if found.new > (1 + context.settings.gate.perplexity) * found.parent:
            yield _objection(f"{text} (gate.perplexity).")
        else:
            yield _remark(f"{text}.")


def _protocol(summary: ModelSummary) -> str:
    return summary.comparison_keys["valid_perplexity"].partition("/")[0]


def _check_new_notes(drift: dict[str, float], limits: GateSettings) -> Iterator[Finding]:
    """Objects if the new notes make no sense to the parent's models, or have unknown words."""
    for key, value in drift.items():
        measure, _, model = key.partition(".")
        if measure == "surprise" and value > limits.surprise:
            yield _objection(
                f"To the current {model}, the new notes are {value:.1f} times as perplexing as "
                "usual (gate.surprise). Check the export."
            )
        if measure == "outliers" and value > limits.outliers:
            yield _objection(
                f"{value:.0%} of the new notes make no sense to {model} (gate.outliers)."
            )
    unknown = drift.get("unknown_words", 0)
    usual = drift.get("usual_unknown_words", 0)
    if unknown > usual + limits.unknown_words:
        yield _objection(
            f"{unknown:.0%} of the new notes' words are unknown, against {usual:.0%} as a rule "
            "(gate.unknown_words). Check the export."
        )
