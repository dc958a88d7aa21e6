"""Declares the Arrow schema of every table, with a description of it and of each column.

The descriptions are stored in every file, and scripts/tables_page.py makes docs/tables.md of them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from clintopics.schemas.settings import FieldKind

UNKNOWN_WORD = "<unk>"
METADATA_PREFIX = "meta_"
# Covers each character of a placeholder in cleaned text. It is white space, so it is in no word.
BLANK = "\x1f"
SPLITS = ("train", "valid", "test", "duplicate")
GROUPS = ("disorder", "finding", "drug", "procedure", "anatomy", "device", "organism", "other")
# With these reasons in `rejected`, the export itself says that a record is no current note.
HARMLESS_REJECTIONS = (
    "retracted",
    "superseded",
    "older_version",
    "repeated_note",
    "other_resource_type",
)

_STRING = pa.string()
_INT32 = pa.int32()
_INT64 = pa.int64()
_FLOAT = pa.float64()
_BOOL = pa.bool_()
_DATE = pa.date32()
_STRINGS = pa.list_(_STRING)

METADATA_TYPES: dict[FieldKind, pa.DataType] = {
    "categorical": _STRING,
    "multi-label": _STRINGS,
    "numeric": _FLOAT,
    "vector": pa.list_(_FLOAT),
}


class _Column(NamedTuple):
    kind: pa.DataType
    description: str
    nullable: bool = False

    def field(self, name: str) -> pa.Field:
        return pa.field(name, self.kind, self.nullable, {"description": self.description})


def _optional(kind: pa.DataType, description: str) -> _Column:
    """Returns a column that may hold nulls."""
    return _Column(kind, description, nullable=True)


def _table(description: str, /, **columns: _Column) -> pa.Schema:
    """Returns a schema of those columns and `run_id`."""
    columns["run_id"] = _Column(_STRING, "The run that wrote the row.")
    fields = [column.field(name) for name, column in columns.items()]
    return pa.schema(fields, {"description": description})


_NOTE_ID = _Column(_STRING, "The note, as in `notes`.")
_MODEL = _Column(_STRING, "The model, such as `tpm` or `metrnn`.")
_TOPIC_ID = _Column(_INT32, "The topic. Each model has its own ids, which last from run to run.")
_RANK = _Column(_INT32, "The place in the list, counted from 1.")
_FIELD = _Column(_STRING, "The metadata field.")
_SOURCE = _Column(_STRING, "The file or table that the record was read from.")
_RECORD = _Column(_INT64, "Its number there, counted from 1, without the header and blank rows.")
_START = _Column(_INT32, "The offset of its first character in `notes.text`, counted from 0.")
_END = _Column(_INT32, "The offset just after its last character.")

TABLES: dict[str, pa.Schema] = {
    "notes": _table(
        "One row for each note. Each metadata field adds a column `meta_<field>`.",
        note_id=_Column(
            _STRING, "The input's id of the note, or one that is made from its content."
        ),
        patient_id=_optional(_STRING, "The patient, if the input names one."),
        date=_optional(_DATE, "The note's date, if the input gives one."),
        text=_Column(_STRING, "The note as plain text."),
        source=_SOURCE,
        record=_RECORD,
        lines=_Column(_INT32, "The number of records that the note was joined from."),
    ),
    "rejected": _table(
        "One row for each record of the input that did not become a note.",
        source=_SOURCE,
        record=_RECORD,
        note_id=_optional(_STRING, "The record's id, if it has one."),
        reason=_Column(_STRING, "Why it was rejected, such as `empty_text`."),
    ),
    "mentions": _table(
        "One row for each medical phrase in a note.",
        note_id=_NOTE_ID,
        start=_START,
        end=_END,
        text=_Column(_STRING, "The phrase as the note has it."),
        phrase=_Column(_STRING, "Its standard wording."),
        concept_start=_Column(_INT32, "The `start` of the concept inside the phrase."),
        concept_end=_Column(_INT32, "The `end` of that concept."),
        concept_id=_optional(_STRING, "The concept's id in its lexicon, if it has one."),
        group=_Column(_STRING, f"One of {', '.join(f'`{group}`' for group in GROUPS)}."),
        section=_optional(_STRING, "The section of the note that it stands in, if any."),
        negated=_Column(_BOOL, "Whether the note denies it."),
        uncertain=_Column(_BOOL, "Whether the note only suspects it."),
        historical=_Column(_BOOL, "Whether it lies in the past."),
        relative=_Column(_BOOL, "Whether it is a relative's, and not the patient's."),
        hypothetical=_Column(_BOOL, "Whether it only might happen, as a risk or a warning does."),
        present=_Column(
            _BOOL, "Whether the patient has it now: none of the above, and no allergy's substance."
        ),
        icd10=_optional(_STRING, "The ICD-10-CM code of exactly this phrase, if one is known."),
        cui=_optional(_STRING, "The UMLS concept of exactly this phrase, if one is known."),
    ),
    "boilerplate": _table(
        "One row for each passage that was left out of the corpus.",
        note_id=_NOTE_ID,
        start=_START,
        end=_END,
        kind=_Column(_STRING, "`template`, or `copied` from an earlier note of the patient."),
        text=_Column(_STRING, "The passage."),
    ),
    "corpus": _table(
        "Each note as the models read it.",
        note_id=_NOTE_ID,
        split=_Column(_STRING, "`train`, `valid`, `test` or `duplicate`."),
        words=_Column(_STRINGS, "The stems of its words, as in `vocabulary`."),
        phrase_lengths=_Column(
            pa.list_(_INT32),
            "How the words are grouped: `[2, 1]` is a phrase of two words, and then a single word.",
        ),
    ),
    "vocabulary": _table(
        "One row for each word that the models know.",
        word_id=_Column(_INT32, "The word's id in this run. Another run may give it another."),
        word=_Column(_STRING, "Its stem."),
        label=_Column(_STRING, "Its commonest spelling."),
        count=_Column(_INT64, "How often the training notes use it."),
        patients=_Column(_INT64, "The number of patients whose training notes use it."),
        shown=_Column(
            _BOOL, "False for `<unk>`, and for stop words, which are modelled only inside phrases."
        ),
    ),
    "phrases": _table(
        "One row for each modelled phrase of two words or more.",
        words=_Column(_STRINGS, "The stems of its words."),
        label=_Column(_STRING, "Its commonest wording."),
        count=_Column(_INT64, "How often the training notes use it."),
        patients=_Column(_INT64, "The number of patients whose training notes use it."),
    ),
    "topics": _table(
        "One row for each topic.",
        model=_MODEL,
        topic_id=_TOPIC_ID,
        label=_Column(_STRING, "Its most telling terms, or `(empty)` if it has no word."),
        name=_optional(_STRING, "The name that you gave it or its seeds, if any."),
        prevalence=_Column(_FLOAT, "Its mean share of a note."),
        npmi=_optional(_FLOAT, "Its coherence, or null for a dead topic of fewer than two words."),
        seeded=_Column(_BOOL, "Whether it is one of `tpm.seeds`."),
        style=_Column(_BOOL, "Whether it is about how notes are written, and not about patients."),
        hidden=_Column(_BOOL, "Whether you have hidden it, or the topic that it is merged into."),
        merged_into=_optional(_INT32, "The topic that you have merged it into, if any."),
    ),
    "topic_lineage": _table(
        "How each topic relates to the topics of the previous run.",
        model=_MODEL,
        topic_id=_TOPIC_ID,
        status=_Column(_STRING, "`kept`, `new` or `retired`."),
        label=_Column(_STRING, "The topic's label."),
        similarity=_optional(_FLOAT, "To its partner, or to the nearest topic if it has none."),
        shared_words=_optional(_INT32, "How many of their top 10 words the partners share."),
        previous_run_id=_optional(_STRING, "The previous run, if there was one."),
    ),
    "topic_terms": _table(
        "Each topic's top words and top phrases.",
        model=_MODEL,
        topic_id=_TOPIC_ID,
        kind=_Column(_STRING, "`word` or `phrase`."),
        rank=_RANK,
        term=_Column(_STRING, "The term as it is shown."),
        words=_Column(_STRINGS, "The stems of its words."),
        weight=_Column(_FLOAT, "Its probability among the topic's terms of that kind."),
    ),
    "topic_words": _table(
        "Each topic's whole distribution over the vocabulary, with the words inside phrases.",
        model=_MODEL,
        topic_id=_TOPIC_ID,
        word_id=_Column(_INT32, "The word, as in `vocabulary`."),
        weight=_Column(
            _FLOAT,
            "The word's probability in the topic. The lightest words are left out, so a topic's "
            "weights sum to at least 0.999.",
        ),
    ),
    "note_topics": _table(
        "One row for each topic of each note that has a score.",
        note_id=_NOTE_ID,
        model=_MODEL,
        topic_id=_TOPIC_ID,
        weight=_Column(
            _FLOAT,
            "The topic's share. The weights of one note and model sum to 1. A run stores four "
            "decimals, or one digit of a weight under 0.0001.",
        ),
    ),
    "note_scores": _table(
        "How well each model predicts each note.",
        note_id=_NOTE_ID,
        model=_MODEL,
        words=_Column(_INT64, "The number of words that were scored."),
        oov_words=_Column(_INT64, "How many of those are not in the vocabulary."),
        log_likelihood=_optional(_FLOAT, "The natural logarithm of those words' probability."),
        perplexity=_optional(_FLOAT, "exp(−`log_likelihood` / `words`). Lower is more typical."),
        reason=_optional(
            _STRING, "`no_words` or `no_known_words` if the note has no score, and so no topics."
        ),
        scored_in=_optional(
            _STRING, "The earlier run whose model gave the score, or null if this run's model did."
        ),
    ),
    "metadata_terms": _table(
        "The words that each metadata value makes likelier.",
        model=_MODEL,
        field=_FIELD,
        value=_Column(_STRING, "Its value. A numeric field has the two values `high` and `low`."),
        rank=_RANK,
        term=_Column(_STRING, "The word."),
        log_lift=_Column(_FLOAT, "The natural logarithm of the factor by which it is likelier."),
        notes=_Column(_INT64, "The number of training notes that have the value and the word."),
        patients=_Column(_INT64, "The number of their patients."),
    ),
    "topic_effects": _table(
        "Which metadata goes with each topic, when the other fields are held equal.",
        model=_MODEL,
        topic_id=_TOPIC_ID,
        field=_FIELD,
        value=_Column(_STRING, "Its value or, for a numeric field, a step such as `+10`."),
        effect=_Column(_FLOAT, "The difference in the topic's share: 0.08 is 8 percentage points."),
        low=_Column(_FLOAT, "The lower end of the effect's 95% interval."),
        high=_Column(_FLOAT, "Its upper end."),
        p_value=_Column(_FLOAT, "The two-sided p-value of no effect."),
        q_value=_Column(_FLOAT, "The p-value, adjusted for the number of the model's rows."),
        notes=_Column(_INT64, "The number of notes that have the value."),
        patients=_Column(_INT64, "The number of patients who have it."),
    ),
    "topic_trends": _table(
        "Each topic's share over time.",
        model=_MODEL,
        topic_id=_TOPIC_ID,
        period=_optional(_DATE, "The period's first day, or null for the notes without a date."),
        unit=_Column(_STRING, "`week`, `month`, `quarter` or `year`."),
        status=_Column(_STRING, "`shown`, `too_few` patients to show, or a `gap` without notes."),
        notes=_optional(_INT64, "The number of notes in the period."),
        prevalence=_optional(_FLOAT, "The topic's mean share of them."),
        low=_optional(_FLOAT, "The lower end of that share's 95% interval."),
        high=_optional(_FLOAT, "Its upper end."),
        rising=_Column(_BOOL, "Whether the share is clearly above that of the periods before."),
    ),
    "topic_examples": _table(
        "Each topic's most typical notes.",
        model=_MODEL,
        topic_id=_TOPIC_ID,
        rank=_RANK,
        note_id=_NOTE_ID,
        weight=_Column(_FLOAT, "The topic's share of the note."),
    ),
    "signals": _table(
        "What the notes have more of than expected. A signal is a reason to look, and no cause.",
        rank=_Column(
            _INT32, "Counts the new signals from 1, the most striking first, then the rest."
        ),
        kind=_Column(_STRING, "`association` with a metadata value, or `rise` in time."),
        label=_Column(_STRING, "The concepts, the topic or the watched term."),
        phrases=_Column(_STRINGS, "Its phrases in those notes, as in `mentions`, but no rare one."),
        field=_optional(_STRING, "The metadata field, or null for a rise."),
        value=_optional(_STRING, "Its value."),
        period=_optional(_DATE, "The first day of the notes that are counted, or null for all."),
        notes=_optional(_INT64, "The notes that have it, or null if their patients are too few."),
        patients=_optional(_INT64, "The number of their patients."),
        expected=_optional(_FLOAT, "The number that other patients, or the past, would suggest."),
        ratio=_optional(_FLOAT, "(`patients` + 0.5) / (`expected` + 0.5)."),
        q_value=_optional(
            _FLOAT,
            "The false-discovery rate at which its first concept is found, among all that was "
            "scanned. It is null for the mere count of a watched term.",
        ),
        new=_Column(_BOOL, "Whether no earlier promoted run had it."),
        watched=_Column(_BOOL, "Whether it is a term of `signals.watch`."),
    ),
    "metrics": _table(
        "Each model's scores.",
        model=_MODEL,
        metric=_Column(_STRING, "The score's name, such as `test_perplexity` or `npmi`."),
        value=_Column(_FLOAT, "The score."),
        comparison_key=_optional(_STRING, "Two perplexities compare only if their keys are equal."),
    ),
}

AUDIT = _table(
    "One row for each note that `score --audit` has checked. A run has no such table.",
    note_id=_NOTE_ID,
    model=_MODEL,
    field=_FIELD,
    recorded=_Column(_STRING, "The value that the note has. Labels are joined by `; `."),
    alternative=_Column(_STRING, "The likeliest of the other values."),
    log_ratio=_Column(
        _FLOAT, "The note's log-likelihood under `alternative`, minus that under `recorded`."
    ),
    implausible=_Column(_BOOL, "Whether `log_ratio` is above ln 100."),
)

# Tables from which a note's wording can be read; they are never opened to the Unix group.
TEXT_TABLES = ("notes", "rejected", "mentions", "boilerplate", "corpus")


def notes_schema(fields: Mapping[str, FieldKind]) -> pa.Schema:
    """Returns the schema of `notes` with a column for each metadata field."""
    *fixed, run_id = TABLES["notes"]
    extra = []
    for name, kind in fields.items():
        column = _optional(METADATA_TYPES[kind], f"The {kind} metadata field {name}.")
        extra.append(column.field(METADATA_PREFIX + name))
    return pa.schema([*fixed, *extra, run_id], TABLES["notes"].metadata)


# The note index: what later stages and later runs must know of each note, without its text.
NOTE_INDEX = pa.schema(
    {
        "date": pa.date32(),
        "note_id": _STRING,
        "patient_id": _STRING,
        "text_digest": _STRING,  # of the text, whatever its white space
        "given_split": _STRING,  # by input.split
        "content": _STRING,  # a digest of the text, to the character
        "stamp": _STRING,  # a digest of all of the above and the metadata
    }
)
