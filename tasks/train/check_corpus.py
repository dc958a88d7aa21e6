"""The stage `check-corpus`: refuses a corpus that cannot support the models, before training."""

import polars as pl

from clintopics.schemas.errors import InputError
from clintopics.tasks.context import RunContext
from clintopics.tasks.workspace.arrays import HAS_KNOWN_WORD

_WORDS_PER_TOPIC = 20


def check_corpus(context: RunContext) -> None:
    """Raises InputError if there are too few notes, words or held-out notes."""
    run = context.run
    settings = context.settings
    counts = run.draft_manifest().counts
    notes = counts["train"]
    words = counts["train_words"]
    size = f"The training split has {notes:,} distinct note(s) and {words:,} word(s)"

    most = min(notes, words // _WORDS_PER_TOPIC)
    for model in settings.models:
        topics = settings.hyperparameters(model).topic_count(words, notes)
        if topics > most:
            remedy = f"Set {model}.topics to {most} or fewer, or add notes" if most else "Add notes"
            raise InputError(f"{size}: enough for {most} topic(s), not {topics}. {remedy}.")
        if model == "tpm" and len(settings.tpm.seeds) >= topics:
            raise InputError(
                f"tpm.seeds names {len(settings.tpm.seeds)} topics, and TPM has only {topics}. "
                "Set tpm.topics higher."
            )

    if run.scan("vocabulary").select(pl.col("shown").sum()).collect().item() < 2:
        raise InputError(
            f"{size}, but hardly a word comes from {settings.corpus.min_patients} patients. Check "
            "input.text and input.patient, add notes, or lower corpus.min_patients."
        )

    scored = run.scan("corpus").filter(HAS_KNOWN_WORD)
    splits_with_notes = set(scored.select("split").unique().collect()["split"])
    for split in ("valid", "test"):
        if split in splits_with_notes:
            continue
        if settings.input.split:
            remedy = f"Mark some notes as {split} in the column {settings.input.split!r}"
        else:
            remedy = (
                "It gets a tenth of the patients: use about 50 or more, "
                "or give splits with input.split"
            )
        raise InputError(f"The {split} split has no note with a known word. {remedy}.")
