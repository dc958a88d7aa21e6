"""Declares the Arrow schema of every table. docs/tables.md explains the columns."""

from collections.abc import Mapping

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
_STRINGS = pa.list_(_STRING)

METADATA_TYPES: dict[FieldKind, pa.DataType] = {
    "categorical": _STRING,
    "multi-label": _STRINGS,
    "numeric": _FLOAT,
    "vector": pa.list_(_FLOAT),
}


def _table(*, nullable: tuple[str, ...] = (), **columns: pa.DataType) -> pa.Schema:
    """Returns a schema of those columns and `run_id`. Only the `nullable` may hold nulls."""
    columns["run_id"] = _STRING
    return pa.schema(pa.field(name, kind, name in nullable) for name, kind in columns.items())


TABLES: dict[str, pa.Schema] = {
    "notes": _table(
        nullable=("patient_id", "date"),
        note_id=_STRING,
        patient_id=_STRING,
        date=pa.date32(),
        text=_STRING,
        source=_STRING,
        record=_INT64,
        lines=_INT32,
    ),
    "rejected": _table(
        nullable=("note_id",), source=_STRING, record=_INT64, note_id=_STRING, reason=_STRING
    ),
    "mentions": _table(
        nullable=("concept_id", "section"),
        note_id=_STRING,
        start=_INT32,
        end=_INT32,
        text=_STRING,
        phrase=_STRING,
        concept_start=_INT32,
        concept_end=_INT32,
        concept_id=_STRING,
        group=_STRING,
        section=_STRING,
        negated=_BOOL,
        uncertain=_BOOL,
        historical=_BOOL,
        relative=_BOOL,
    ),
    "boilerplate": _table(note_id=_STRING, start=_INT32, end=_INT32, kind=_STRING, text=_STRING),
    "corpus": _table(
        note_id=_STRING, split=_STRING, words=_STRINGS, phrase_lengths=pa.list_(_INT32)
    ),
    "vocabulary": _table(
        word_id=_INT32, word=_STRING, label=_STRING, count=_INT64, patients=_INT64, shown=_BOOL
    ),
    "phrases": _table(words=_STRINGS, label=_STRING, count=_INT64, patients=_INT64),
    "topics": _table(
        nullable=("npmi", "name"),
        model=_STRING,
        topic_id=_INT32,
        label=_STRING,
        name=_STRING,
        prevalence=_FLOAT,
        npmi=_FLOAT,
    ),
    "topic_lineage": _table(
        nullable=("similarity", "shared_words", "previous_run_id"),
        model=_STRING,
        topic_id=_INT32,
        status=_STRING,
        label=_STRING,
        similarity=_FLOAT,
        shared_words=_INT32,
        previous_run_id=_STRING,
    ),
    "topic_terms": _table(
        model=_STRING,
        topic_id=_INT32,
        kind=_STRING,
        rank=_INT32,
        term=_STRING,
        words=_STRINGS,
        weight=_FLOAT,
    ),
    "note_topics": _table(note_id=_STRING, model=_STRING, topic_id=_INT32, weight=_FLOAT),
    "note_scores": _table(
        nullable=("log_likelihood", "perplexity", "reason"),
        note_id=_STRING,
        model=_STRING,
        words=_INT64,
        oov_words=_INT64,
        log_likelihood=_FLOAT,
        perplexity=_FLOAT,
        reason=_STRING,
    ),
    "metadata_terms": _table(
        model=_STRING, field=_STRING, value=_STRING, rank=_INT32, term=_STRING, log_lift=_FLOAT
    ),
    "topic_effects": _table(
        model=_STRING,
        topic_id=_INT32,
        field=_STRING,
        value=_STRING,
        effect=_FLOAT,
        low=_FLOAT,
        high=_FLOAT,
        p_value=_FLOAT,
        q_value=_FLOAT,
        notes=_INT64,
        patients=_INT64,
    ),
    "topic_trends": _table(
        nullable=("period", "notes", "prevalence", "low", "high"),
        model=_STRING,
        topic_id=_INT32,
        period=pa.date32(),
        unit=_STRING,
        status=_STRING,
        notes=_INT64,
        prevalence=_FLOAT,
        low=_FLOAT,
        high=_FLOAT,
        rising=_BOOL,
    ),
    "topic_examples": _table(
        model=_STRING, topic_id=_INT32, rank=_INT32, note_id=_STRING, weight=_FLOAT
    ),
    "metrics": _table(
        nullable=("comparison_key",),
        model=_STRING,
        metric=_STRING,
        value=_FLOAT,
        comparison_key=_STRING,
    ),
}

# Only `score --audit` writes it.
AUDIT = _table(
    note_id=_STRING,
    model=_STRING,
    field=_STRING,
    recorded=_STRING,
    alternative=_STRING,
    log_ratio=_FLOAT,
    implausible=_BOOL,
)

# Tables from which a note's wording can be read; they are never opened to the Unix group.
TEXT_TABLES = ("notes", "rejected", "mentions", "boilerplate", "corpus")


def notes_schema(fields: Mapping[str, FieldKind]) -> pa.Schema:
    """Returns the schema of `notes` with a column for each metadata field."""
    *fixed, run_id = TABLES["notes"]
    extra = [pa.field(METADATA_PREFIX + name, METADATA_TYPES[k]) for name, k in fields.items()]
    return pa.schema([*fixed, *extra, run_id])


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
