"""Refuses an input that would weaken the privacy threshold.

The threshold counts patients. If one patient's notes come to look like those of many, a name in
them passes it. Holding such a run back would not do, since its report and MLflow would show it.
"""

from collections.abc import Iterator

import polars as pl

from clintopics.schemas.errors import InputError
from clintopics.tasks.context import RunContext
from clintopics.tasks.input_check.changes import MARGIN, MOST_CHANGED, Changes, Share, unusual

_FEWEST_PIECES = 3  # a patient who is split in two may be a correction of the records
_FEWEST_FOR_RETURNING = 30  # new notes


def check_patients(context: RunContext, changes: Changes) -> None:
    """Raises InputError if the patients are told apart less well than in the current run."""
    settings = context.settings
    if not changes.before["patient_id"].count() or settings.corpus.min_patients == 1:
        return
    if settings.input.patient == "":
        context.warn(
            "input.patient is now empty, so the privacy threshold counts notes instead of "
            "patients. A name in several notes of one patient may be shown."
        )
        return

    pieces = _pieces_of_patients(changes)
    for fault in _broken_column(context, changes, pieces):
        raise _refusal(fault, 'To count notes instead of patients, set input.patient = "".')
    # These may be right, so they can be accepted. A gate that is always off accepts nothing.
    was_enabled = changes.baseline.manifest().settings["gate"]["enabled"]
    for doubt in _doubtful_patients(context, changes, pieces):
        if settings.gate.enabled == was_enabled:
            once = f"--set gate.enabled={str(not was_enabled).lower()}"
            raise _refusal(doubt, f"If the ids are right, accept them by one run with {once}.")
        context.warn(doubt)


def _refusal(cause: str, way_through: str) -> InputError:
    return InputError(
        f"{cause} The privacy threshold would then count one patient as many, and could let a "
        "name through, so nothing was published. Mend the export, or name the right column in "
        f"input.patient. {way_through}"
    )


def _pieces_of_patients(changes: Changes) -> pl.Series:
    """Returns, for each earlier patient with several notes, how many patients they now count as.

    Notes with another text are left out, since after a mix-up of ids they are not the same notes.
    """
    ids = {"before": changes.old_before["patient_id"], "now": changes.old["patient_id"]}
    same_text = changes.old["text_digest"] == changes.old_before["text_digest"]
    now = pl.col("now")
    return (
        pl.DataFrame(ids)
        .filter(same_text)
        .drop_nulls("before")
        .group_by("before")
        .agg(notes=pl.len(), pieces=now.drop_nulls().n_unique() + now.null_count())
        .filter(pl.col("notes") > 1)["pieces"]
    )


def _broken_column(context: RunContext, changes: Changes, pieces: pl.Series) -> Iterator[str]:
    """Finds a patient column that is gone, blank, or holds something else."""
    if not context.run.draft_manifest().columns["patient"]:
        column = changes.baseline.manifest().columns["patient"]
        yield f"The input no longer has a patient column. In the current run it is {column!r}."

    split = Share.of(pieces > 1)
    if split.count_with > 1 and split.fraction > MOST_CHANGED:
        yield f"The notes of {split.describe('patients')} now have several patient ids, or none."

    patient = pl.col("patient_id")
    traits = {
        "have no patient": patient.is_null(),
        "have their own id as their patient": patient == pl.col("note_id"),
    }
    for trait, has_trait in traits.items():
        found = changes.new.select(has_trait).to_series()
        usually = changes.before.select(has_trait).to_series()
        yield from (objection.text for objection in unusual(found, usually, trait, margin=0.5))


def _doubtful_patients(context: RunContext, changes: Changes, pieces: pl.Series) -> Iterator[str]:
    """Finds smaller signs of the same, which a true change of the records can also cause."""
    most = max(pieces, default=0)
    if most >= max(context.settings.corpus.min_patients, _FEWEST_PIECES):
        yield f"The notes of one patient now count as those of {most:,}."

    usually_missing = changes.before["patient_id"].is_null()
    missing = changes.new["patient_id"].is_null()
    # Twice the usual share, so that where every note had its patient, a few without are too many.
    margin = min(Share.of(usually_missing).fraction, MARGIN)
    for objection in unusual(missing, usually_missing, "have no patient", margin=margin):
        yield objection.text

    new = changes.new["patient_id"].drop_nulls()
    if len(new) >= _FEWEST_FOR_RETURNING:
        is_first = new.is_first_distinct() & ~new.is_in(changes.old["patient_id"].implode())
        usually = changes.before["patient_id"].drop_nulls().is_first_distinct()
        for objection in unusual(is_first, usually, "are the first of their patient", margin=0.9):
            yield objection.text
