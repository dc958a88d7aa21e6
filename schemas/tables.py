"""The Arrow schema of every table. docs/tables.md explains the columns."""

from collections.abc import Mapping

import pyarrow as pa

from clintopics.schemas.settings import FieldKind

UNKNOWN_WORD = "<unk>"
METADATA_PREFIX = "meta_"
# Covers each character of a placeholder in cleaned text. It is white space, so it is in no word.
BLANK = "\x1f"
SPLITS = ("train", "valid", "test", "duplicate")
GROUPS = ("disorder", "finding", "drug", "procedure", "anatomy", "device", "organism", "other")

_TEXT, _SMALL, _COUNT, _REAL, _FLAG = pa.string(), pa.int32(), pa.int64(), pa.float64(), pa.bool_()
_WORDS = pa.list_(_TEXT)

METADATA_TYPES: dict[FieldKind, pa.DataType] = {
    "categorical": _TEXT,
    "multi-label": _WORDS,
    "numeric": _REAL,
    "vector": pa.list_(_REAL),
}


def _table(nullable: tuple[str, ...] = (), /, **columns: pa.DataType) -> pa.Schema:
    columns["run_id"] = _TEXT
    return pa.schema(pa.field(name, kind, name in nullable) for name, kind in columns.items())


TABLES: dict[str, pa.Schema] = {
    "notes": _table(
        ("patient_id", "date"),
        note_id=_TEXT,
        patient_id=_TEXT,
        date=pa.date32(),
        text=_TEXT,
        source=_TEXT,
        record=_COUNT,
        lines=_SMALL,
    ),
    "rejected": _table(("note_id",), source=_TEXT, record=_COUNT, note_id=_TEXT, reason=_TEXT),
    "mentions": _table(
        ("concept_id", "section"),
        note_id=_TEXT,
        start=_SMALL,
        end=_SMALL,
        text=_TEXT,
        phrase=_TEXT,
        concept_start=_SMALL,
        concept_end=_SMALL,
        concept_id=_TEXT,
        group=_TEXT,
        section=_TEXT,
        negated=_FLAG,
        uncertain=_FLAG,
        historical=_FLAG,
        relative=_FLAG,
    ),
    "boilerplate": _table(note_id=_TEXT, start=_SMALL, end=_SMALL, kind=_TEXT, text=_TEXT),
    "corpus": _table(note_id=_TEXT, split=_TEXT, words=_WORDS, phrase_lengths=pa.list_(_SMALL)),
    "vocabulary": _table(
        word_id=_SMALL, word=_TEXT, label=_TEXT, count=_COUNT, patients=_COUNT, shown=_FLAG
    ),
    "phrases": _table(words=_WORDS, label=_TEXT, count=_COUNT, patients=_COUNT),
    "topics": _table(
        ("npmi", "name"),
        model=_TEXT,
        topic_id=_SMALL,
        label=_TEXT,
        name=_TEXT,
        prevalence=_REAL,
        npmi=_REAL,
    ),
    "topic_lineage": _table(
        ("similarity", "shared_words", "previous_run_id"),
        model=_TEXT,
        topic_id=_SMALL,
        status=_TEXT,
        label=_TEXT,
        similarity=_REAL,
        shared_words=_SMALL,
        previous_run_id=_TEXT,
    ),
    "topic_terms": _table(
        model=_TEXT,
        topic_id=_SMALL,
        kind=_TEXT,
        rank=_SMALL,
        term=_TEXT,
        words=_WORDS,
        weight=_REAL,
    ),
    "note_topics": _table(note_id=_TEXT, model=_TEXT, topic_id=_SMALL, weight=_REAL),
    "note_scores": _table(
        ("log_likelihood", "perplexity", "reason"),
        note_id=_TEXT,
        model=_TEXT,
        words=_COUNT,
        oov_words=_COUNT,
        log_likelihood=_REAL,
        perplexity=_REAL,
        reason=_TEXT,
    ),
    "metadata_terms": _table(
        model=_TEXT, field=_TEXT, value=_TEXT, rank=_SMALL, term=_TEXT, log_lift=_REAL
    ),
    "topic_effects": _table(
        model=_TEXT,
        topic_id=_SMALL,
        field=_TEXT,
        value=_TEXT,
        effect=_REAL,
        low=_REAL,
        high=_REAL,
        p_value=_REAL,
        q_value=_REAL,
        notes=_COUNT,
        patients=_COUNT,
    ),
    "topic_trends": _table(
        ("period", "notes", "prevalence", "low", "high"),
        model=_TEXT,
        topic_id=_SMALL,
        period=pa.date32(),
        unit=_TEXT,
        status=_TEXT,
        notes=_COUNT,
        prevalence=_REAL,
        low=_REAL,
        high=_REAL,
        rising=_FLAG,
    ),
    "topic_examples": _table(
        model=_TEXT, topic_id=_SMALL, rank=_SMALL, note_id=_TEXT, weight=_REAL
    ),
    "metrics": _table(
        ("comparison_key",), model=_TEXT, metric=_TEXT, value=_REAL, comparison_key=_TEXT
    ),
}

# Only `score --audit` writes it.
AUDIT = _table(
    note_id=_TEXT,
    model=_TEXT,
    field=_TEXT,
    recorded=_TEXT,
    alternative=_TEXT,
    log_ratio=_REAL,
    implausible=_FLAG,
)

# Tables from which a note's wording can be read; they are never opened to the owner's group.
TEXT_TABLES = ("notes", "rejected", "mentions", "boilerplate", "corpus")


def notes_schema(fields: Mapping[str, FieldKind]) -> pa.Schema:
    """The schema of `notes` with a column for each metadata field."""
    *fixed, run_id = TABLES["notes"]
    extra = [pa.field(METADATA_PREFIX + name, METADATA_TYPES[k]) for name, k in fields.items()]
    return pa.schema([*fixed, *extra, run_id])
