"""Finds how the notes write a term that is modelled in other words.

The notes say "Benadryl" and "SOB" where the topics say "diphenhydramine" and "shortness of breath".
The report's search accepts both.
"""

import polars as pl

from clintopics.schemas.settings import Settings
from clintopics.tasks.report.groups import Words, modelled_words
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.run_folder import PATIENT, RunFolder


def written_forms(run: RunFolder, settings: Settings) -> list[tuple[str, Words]]:
    """Lists the mentions' texts that differ from their phrases, each with its modelled words.

    The commonest come first. A text is quoted from the notes, so it is listed only if the notes of
    `corpus.min_patients` patients have it.
    """
    patients = run.note_index().select("note_id", patient=PATIENT)
    written = pl.col("text").str.to_lowercase().str.replace_all(r"\s+", " ")
    forms = (
        run.scan("mentions")
        .select("note_id", "phrase", written=written)
        .filter(pl.col("written") != pl.col("phrase"))
        .join(patients, on="note_id")
        .group_by("written", "phrase")
        .agg(patients=pl.col("patient").n_unique())
        .filter(pl.col("patients") >= settings.corpus.min_patients)
        .sort("patients", "written", "phrase", descending=[True, False, False])
        .select("written", "phrase")
        .collect(engine="streaming")
    )
    finder = WordFinder(settings.clean)
    return [(form, modelled_words(finder, phrase)) for form, phrase in forms.iter_rows()]
