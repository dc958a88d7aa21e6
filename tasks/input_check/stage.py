"""The stage `check-input`: compares the ingested notes with those of the current run.

It needs no model and no lexicon, so it also works after an upgrade. docs/gate.md lists the checks.
"""

from collections import Counter
from collections.abc import Iterator

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.settings import FieldKind
from clintopics.schemas.tables import HARMLESS_REJECTIONS
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import log
from clintopics.tasks.input_check.changes import (
    FEWEST_NOTES,
    MARGIN,
    Changes,
    Objection,
    Share,
    widely_changed,
)
from clintopics.tasks.input_check.fields import check_dates, check_metadata
from clintopics.tasks.input_check.patients import check_patients
from clintopics.tasks.input_check.texts import check_texts

_LABELLED = {"categorical", "multi-label"}


def check_input(context: RunContext) -> None:
    """Records the objections to the input. The run goes on, so that it can still be promoted.

    Raises InputError if the input would weaken the privacy threshold.
    """
    if context.until == "corpus":
        check_trial(context)
    if context.baseline is None or context.until:
        return
    changes = Changes(context.run, context.baseline)
    check_patients(context, changes)
    objections = [
        *_check_columns(context, changes),
        *_check_rejections(changes),
        *_check_lost_notes(context, changes),
        *_check_ids(changes),
        *check_texts(changes),
        *check_metadata(changes, _comparable_fields(changes)),
    ]
    if context.run.draft_manifest().columns["date"]:
        objections += check_dates(changes)

    log.info("check-input: %s new notes", f"{len(changes.new):,}")
    context.run.update_manifest(_verdict(context, changes, objections))


def check_trial(context: RunContext) -> None:
    """Refuses a trial or comparison on the current run's notes that would weaken the threshold.

    They show words too. One on other notes may well have no patients, and is let through.
    """
    current = context.workspace.current()
    if current and not current.damaged_files():
        changes = Changes(context.run, current)
        if 2 * len(changes.old) > len(changes.now):
            check_patients(context, changes)


def _verdict(context: RunContext, changes: Changes, found: list[Objection]) -> ManifestUpdate:
    """Sorts what was found into objections and remarks.

    A trait that the current run's new notes had too has been accepted, since that run was promoted.
    It would otherwise be unusual for as long as the years before it outweigh it.
    """
    accepted = changes.baseline.manifest().unusual
    update = ManifestUpdate()
    if len(changes.new) < FEWEST_NOTES:  # too few to show that a trait has gone
        update.unusual |= accepted
    for text, trait, share in found:
        if trait:
            update.unusual[trait] = share
        if trait in accepted and share <= accepted[trait] + MARGIN:
            update.remarks.append(f"{text} That was accepted with the current run.")
        elif context.settings.gate.enabled:
            update.objections.append(text)
        else:
            update.remarks.append(text)
    return update


def _check_columns(context: RunContext, changes: Changes) -> Iterator[Objection]:
    """Objects to a column that has gone or holds another kind of value, unless a setting did it."""
    given = context.settings.input
    now = context.run.draft_manifest()
    before = changes.baseline.manifest()
    for role in ("id", "date"):
        column = before.columns.get(role)
        if column and not now.columns[role] and getattr(given, role) != "":
            yield Objection(
                f"The {role} column {column!r} is gone. If it was renamed, set input.{role}."
            )

    # Ingest refuses an input that lacks a field which the settings name.
    given_before = before.settings["input"]
    fields_are_detected = given.metadata is None and given_before["metadata"] is None
    same_joins = len(given.joins) == len(given_before["joins"])
    for name, kind in before.metadata.items():
        if name not in now.metadata:
            if fields_are_detected and same_joins:
                yield Objection(f"The metadata field {name!r} is gone.")
        elif name not in given.kinds and not _is_same_kind(kind, now.metadata[name]):
            yield Objection(
                f"The metadata field {name!r} was {kind}, and is now {now.metadata[name]}."
            )


def _check_rejections(changes: Changes) -> Iterator[Objection]:
    """Objects if far more of the new records were unusable than is usual."""
    now = _losses(changes.run.draft_manifest().rejections)
    before = _losses(changes.baseline.manifest().rejections)
    added = now - before
    found = Share(added.total(), added.total() + len(changes.new))
    usual = Share(before.total(), before.total() + len(changes.before))
    if found.exceeds(usual):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in added.most_common())
        text = (
            f"{found.describe('new records')} were rejected ({reasons}), against "
            f"{usual.fraction:.0%} as a rule. The table `rejected` lists them."
        )
        yield Objection(text, f"are rejected as {added.most_common(1)[0][0]}", found.fraction)


def _check_lost_notes(context: RunContext, changes: Changes) -> Iterator[Objection]:
    before = len(changes.before)
    fewest = (1 - context.settings.gate.lost_notes) * before
    if len(changes.now) < fewest:
        yield Objection(
            f"The notes fell from {before:,} to {len(changes.now):,} (gate.lost_notes)."
        )
    elif len(changes.old) < fewest:
        gone = Share(before - len(changes.old), before)
        yield Objection(f"{gone.describe('old notes')} were replaced by others (gate.lost_notes).")


def _check_ids(changes: Changes) -> Iterator[Objection]:
    """Objects to new ids for old notes and patients, which break readers' joins."""
    for column, what in (("note_id", "id"), ("patient_id", "patient")):
        yield from widely_changed(
            changes.old[column] != changes.old_before[column], f"have another {what}"
        )


def _losses(rejections: dict[str, int]) -> Counter[str]:
    return Counter(
        {key: count for key, count in rejections.items() if key not in HARMLESS_REJECTIONS}
    )


def _comparable_fields(changes: Changes) -> dict[str, FieldKind]:
    before = changes.baseline.manifest().metadata
    now = changes.run.draft_manifest().metadata
    return {
        name: kind
        for name, kind in now.items()
        if name in before and _is_same_kind(kind, before[name])
    }


def _is_same_kind(first: FieldKind, second: FieldKind) -> bool:
    """The first note with two labels makes a field multi-label, which is no fault."""
    return first == second or {first, second} == _LABELLED
