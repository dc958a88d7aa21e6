"""The stage `check-corpus`: refuses a corpus that cannot support the models, before training."""

import polars as pl

from clintopics.schemas.errors import InputError
from clintopics.tasks.context import RunContext
from clintopics.tasks.train.forecast import announce_training
from clintopics.tasks.workspace.arrays import HAS_KNOWN_WORD

_WORDS_PER_TOPIC = 20
_MOST_COLUMNS = 5000  # of the metadata, as the time of `topic_effects` grows with their cube


def check_corpus(context: RunContext) -> None:
    """Raises InputError if there are too few notes, words or held-out notes, or too many levels."""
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

    _check_metadata_width(context)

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

    announce_training(context)


def _check_metadata_width(context: RunContext) -> None:
    settings = context.settings
    encoding = context.run.encoding()
    has_effects = not all(
        settings.hyperparameters(name).sees_metadata() for name in settings.models
    )
    if has_effects and encoding.width > _MOST_COLUMNS:
        widest = max(encoding.fields, key=lambda field: field.width)
        raise InputError(
            f"The metadata has {encoding.width:,} levels and numbers, and topic_effects can take "
            f"{_MOST_COLUMNS:,}. Lower corpus.max_levels, or leave fields such as {widest.name!r} "
            "out of input.metadata."
        )
