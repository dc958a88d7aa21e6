"""How the notes write a term that is modelled in other words, such as Benadryl or SOB."""

import polars as pl

from clintopics.schemas.settings import Settings
from clintopics.tasks.report.groups import Words
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.run_folder import RunFolder


def written_forms(run: RunFolder, settings: Settings) -> list[tuple[str, Words]]:
    """Those of enough patients, the commonest first, each with its modelled words."""
    owner = pl.coalesce("patient_id", "text_digest")
    owners = run.ledger.scan("identities").select("note_id", owner=owner)
    written = pl.col("text").str.to_lowercase().str.replace_all(r"\s+", " ")
    forms = (
        run.scan("mentions")
        .select("note_id", "phrase", written=written)
        .filter(pl.col("written") != pl.col("phrase"))
        .join(owners, on="note_id")
        .group_by("written", "phrase")
        .agg(patients=pl.col("owner").n_unique())
        .filter(pl.col("patients") >= settings.corpus.min_patients)
        .sort("patients", "written", "phrase", descending=[True, False, False])
        .collect(engine="streaming")
    )
    finder = WordFinder(settings.clean)
    return [
        (form, tuple(word.word for word in finder.find(phrase)))
        for form, phrase, _ in forms.iter_rows()
    ]
