"""Reports the objections to a run, what else the checks found, and the drift."""

from collections.abc import Iterator

import numpy as np

from clintopics.schemas.manifest import Manifest, ManifestUpdate
from clintopics.schemas.settings import GateSettings, Settings
from clintopics.tasks.execution.progress import log
from clintopics.tasks.gate.drift import measure_drift
from clintopics.tasks.gate.perplexity import compare_perplexities
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.run_folder import RunFolder

_SKIPPED = "Perplexity and the new notes were not checked, as cleaning or the lexicon changed."
_SCORES = {"diversity": "topic diversity", "npmi": "NPMI, weighted by prevalence,"}

Finding = tuple[bool, str]  # whether it is an objection, and what it says


def judge(run: RunFolder, settings: Settings) -> None:
    workspace = Workspace(settings.workspace)
    current, facts, limits = workspace.parent_of(run), run.draft_manifest(), settings.gate
    if current is None:
        return
    before, drift = current.manifest(), measure_drift(run, current, settings)
    findings = [*_notes(facts, before, limits), *_topics(run, current, settings)]
    findings += _retired_names(run, workspace)
    if facts.recipes == before.recipes:
        findings += [*_perplexities(run, current, limits), *_new_notes(drift, limits)]
    else:
        findings.append((False, _SKIPPED))
    if not limits.enabled:
        findings = [(False, text) for _, text in findings]
    if rolled_back := bool(workspace.state().rolled_back_to):
        release = "`clintopics promote --release` ends that"
        findings.append((True, f"The workspace was rolled back to {current.run_id}; {release}."))
    objections = [text for objects, text in findings if objects]
    remarks = [text for objects, text in findings if not objects]
    if objections and facts.purge:
        log.warning("Warning: nothing is purged until this run or a later one is promoted.")
    run.update_manifest(
        ManifestUpdate(objections=objections, rolled_back=rolled_back, remarks=remarks, drift=drift)
    )


def _notes(facts: ManifestUpdate, before: Manifest, limits: GateSettings) -> Iterator[Finding]:
    for count, name in (("notes", "notes"), ("train_words", "training words")):
        now, then = facts.counts[count], before.counts[count]
        if now < (1 - limits.lost_notes) * then and (
            count == "notes" or facts.recipes == before.recipes
        ):
            yield True, f"The {name} fell from {then:,} to {now:,} (gate.lost_notes)."
            return


def _topics(run: RunFolder, current: RunFolder, settings: Settings) -> Iterator[Finding]:
    facts, before = run.draft_manifest(), current.manifest()
    limits = {"diversity": settings.gate.diversity}
    if before.settings["evaluate"]["reference"] == settings.evaluate.reference:
        limits["npmi"] = settings.gate.npmi
    for name in sorted(facts.models.keys() & before.models.keys()):
        now, then = _quality(run, facts, name), _quality(current, before, name)
        for score, limit in limits.items():
            if score in now and score in then and now[score] < then[score] - limit:
                change = f"fell from {then[score]:.3f} to {now[score]:.3f}"
                yield True, f"{name}'s {_SCORES[score]} {change} (gate.{score})."
        if "diversity" in now and "npmi" in then and "npmi" not in now:
            yield True, f"All of {name}'s topics are dead."


def _quality(run: RunFolder, facts: ManifestUpdate, name: str) -> dict[str, float]:
    """In a plain mean of a few topics' NPMI, one that hardly a note uses could decide."""
    found, live = {}, run.read("topics", name).drop_nulls("npmi")
    if facts.models[name].topics:
        found["diversity"] = facts.models[name].metrics["topic_diversity"]
    if len(live):
        found["npmi"] = float(np.average(live["npmi"], weights=live["prevalence"] + 1e-12))
    return found


def _retired_names(run: RunFolder, workspace: Workspace) -> Iterator[Finding]:
    names, retired = (
        workspace.state().topic_names,
        run.scan("topic_lineage").filter(status="retired"),
    )
    for model, topic_id in retired.select("model", "topic_id").collect().iter_rows():
        if topic_id in names.get(model, {}):
            yield False, f"{model}'s topic {topic_id}, which has a name of yours, has retired."


def _perplexities(run: RunFolder, current: RunFolder, limits: GateSettings) -> Iterator[Finding]:
    now, then = run.draft_manifest().models, current.manifest().models
    for name in sorted(now.keys() & then.keys()):
        keys = (facts[name].comparison_keys["valid_perplexity"] for facts in (now, then))
        if len({key.partition("/")[0] for key in keys}) > 1:
            yield False, f"{name}'s perplexity was not checked, as it is measured in another way."
        elif found := compare_perplexities(run, current, name):
            worse = found.new > (1 + limits.perplexity) * found.current
            yield (
                worse,
                (
                    f"{name}'s perplexity on {found.notes:,} unchanged validation notes is "
                    f"{found.new:.1f}, against the current run's {found.current:.1f}"
                    f"{' (gate.perplexity)' if worse else ''}."
                ),
            )
        else:
            yield False, f"{name}'s perplexity was not checked, as all validation notes changed."


def _new_notes(drift: dict[str, float], limits: GateSettings) -> Iterator[Finding]:
    for measure, value in drift.items():
        if measure.startswith("surprise.") and value > limits.surprise:
            yield (
                True,
                (
                    f"To the current {measure.partition('.')[2]}, the new notes are "
                    f"{value:.1f} times as perplexing as usual (gate.surprise). Check the export."
                ),
            )
        if measure.startswith("outliers.") and value > limits.outliers:
            model = measure.partition(".")[2]
            yield True, f"{value:.0%} of the new notes make no sense to {model} (gate.outliers)."
    now, usual = drift.get("unknown_words", 0), drift.get("usual_unknown_words", 0)
    if now > usual + limits.unknown_words:
        yield (
            True,
            (
                f"{now:.0%} of the new notes' words are unknown, against {usual:.0%} as a rule "
                "(gate.unknown_words). Check the export."
            ),
        )
