"""Reads notes as sequences of terms: their mentions, and the other words that are no stop words.

A term is written as its modelled words with spaces between them. "Denies fever. Has chest pain
when walking" has the terms `no_fever`, `chest pain` and `walk`.
"""

from typing import NamedTuple

import polars as pl

from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.text.words import WordFinder


class _Term(NamedTuple):
    label: str  # as it is shown
    term: str  # empty if it is not modelled
    spellings: list[str]  # of each word
    stops: list[bool]  # whether each word is a stop word


_TERM_COLUMNS = pl.Schema(
    {
        "label": pl.String(),
        "term": pl.String(),
        "spellings": pl.List(pl.String),
        "stops": pl.List(pl.Boolean),
    }
)


def find_terms(
    *,
    words: pl.DataFrame,
    mentions: pl.DataFrame,
    sections: pl.DataFrame,
    passages: pl.DataFrame,
    finder: WordFinder,
    settings: PhrasesSettings,
) -> pl.DataFrame:
    """Returns the terms of one shard, in order, without boilerplate and skipped sections.

    The columns are `note, label, term, spellings, stops`, and `mention`, which is false for a word
    that stands outside all mentions.
    """
    lone_words = _outside(words.filter(~pl.col("stop")), mentions).select(
        "note",
        "start",
        label="spelling",
        term="word",
        spellings=pl.concat_list("spelling"),
        stops=pl.concat_list("stop"),
        mention=False,
        affirmed=False,
    )
    terms = pl.concat([lone_words, _mention_terms(mentions, finder, settings)])

    # A finding that many patients have is often put in the same words, and is no boilerplate.
    affirmed = terms.filter("affirmed")
    others = _outside(terms.filter(~pl.col("affirmed")), passages.filter(kind="template"))
    terms = pl.concat([others, affirmed])
    terms = _outside(terms, passages.filter(kind="copied"))
    terms = _outside(terms, sections.filter(pl.col("section").is_in(settings.skip_sections)))
    return terms.drop("start", "affirmed")


def _mention_terms(
    mentions: pl.DataFrame, finder: WordFinder, settings: PhrasesSettings
) -> pl.DataFrame:
    for context in settings.skip_contexts:
        mentions = mentions.filter(~pl.col(context))
    mentions = mentions.with_columns(
        marked=pl.col("negated") & settings.mark_negated, affirmed=~pl.col("negated")
    )
    distinct = mentions.select("phrase", "marked").unique()
    rows = [_term(phrase, finder, negated=marked) for phrase, marked in distinct.iter_rows()]
    terms = distinct.hstack(pl.DataFrame(rows, _TERM_COLUMNS, orient="row"))
    mentions = mentions.join(terms.filter(pl.col("term") != ""), on=["phrase", "marked"])
    return mentions.select("note", "start", *_TERM_COLUMNS, mention=True, affirmed="affirmed")


def _term(phrase: str, finder: WordFinder, *, negated: bool) -> _Term:
    """Returns the term of a mention's phrase. A negated one is a single word."""
    words = finder.find(phrase)
    if not words or (len(words) == 1 and words[0].stop):
        return _Term(phrase, "", [], [])
    stems = [word.word for word in words]
    if negated:
        label = f"no {phrase}"
        return _Term(label, "_".join(["no", *stems]), [label], [False])
    spellings = [word.spelling for word in words]
    return _Term(phrase, " ".join(stems), spellings, [word.stop for word in words])


def _outside(rows: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Returns the rows whose `start` is in none of their note's spans, sorted."""
    rows = rows.sort("note", "start")
    if spans.is_empty():
        return rows
    spans = spans.select("note", "start", span_end="end").sort("note", "start")
    with_last_span = rows.join_asof(spans, on="start", by="note", check_sortedness=False)
    is_outside = pl.col("span_end").is_null() | (pl.col("start") >= pl.col("span_end"))
    return with_last_span.filter(is_outside).drop("span_end")
