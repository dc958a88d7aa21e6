"""Reads notes as sequences of terms: their mentions, and the other words that are no stop words.

A term is written as its modelled words with spaces between them. "Denies fever. Has chest pain
when walking" has the terms `no_fever`, `chest pain` and `walk`.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from clintopics.models.notes import Ints, Mask
from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.text.words import WordFinder


class _Term(NamedTuple):
    """All fields are text, since columns of lists are several times as slow."""

    label: str  # as it is shown
    term: str  # empty if it is not modelled
    spellings: str  # of each word, with tabs between them
    stops: str  # for each word, "1" if it is a stop word and else "0"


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
    lone_words = words.filter(~pl.col("stop"), ~_is_inside(words, mentions)).select(
        "note",
        "start",
        label="spelling",
        term="word",
        spellings="spelling",
        stops=pl.lit("0"),
        mention=False,
        affirmed=False,
    )
    terms = pl.concat([lone_words, _mention_terms(mentions, finder, settings)])

    left_out = np.zeros(len(terms), bool)
    if len(passages):
        in_template = _is_inside(terms, passages.filter(kind="template"))
        # A finding that many patients have is often put in the same words, and is no boilerplate.
        left_out |= in_template & ~terms["affirmed"].to_numpy()
        left_out |= _is_inside(terms, passages.filter(kind="copied"))
    if settings.skip_sections:
        skipped = sections.filter(pl.col("section").is_in(settings.skip_sections))
        left_out |= _is_inside(terms, skipped)
    return terms.filter(~left_out).sort("note", "start").drop("start", "affirmed")


def _mention_terms(
    mentions: pl.DataFrame, finder: WordFinder, settings: PhrasesSettings
) -> pl.DataFrame:
    for context in settings.skip_contexts:
        mentions = mentions.filter(~pl.col(context))
    marked = mentions["negated"] & settings.mark_negated
    mentions = mentions.select(
        "note", "start", "phrase", affirmed=~pl.col("negated"), marked=marked
    )
    distinct = mentions.select("phrase", "marked").unique()
    found = [_term(phrase, finder, negated=negated) for phrase, negated in distinct.iter_rows()]
    columns = pl.DataFrame(found, dict.fromkeys(_Term._fields, pl.String), orient="row")
    terms = mentions.join(distinct.hstack(columns), on=distinct.columns, maintain_order="left")
    terms = terms.filter(pl.col("term") != "")
    return terms.select("note", "start", *_Term._fields, mention=True, affirmed="affirmed")


@lru_cache(maxsize=200_000)
def _term(phrase: str, finder: WordFinder, *, negated: bool) -> _Term:
    """Returns the term of a mention's phrase. A negated one is a single word."""
    words = finder.find(phrase)
    if not words or (len(words) == 1 and words[0].stop):
        return _Term(phrase, "", "", "")
    stems = [word.word for word in words]
    if negated:
        label = f"no {phrase}"
        return _Term(label, "_".join(["no", *stems]), label, "0")
    spellings = "\t".join(word.spelling for word in words)
    stops = "".join("1" if word.stop else "0" for word in words)
    return _Term(phrase, " ".join(stems), spellings, stops)


def _is_inside(rows: pl.DataFrame, spans: pl.DataFrame) -> Mask:
    """Returns for each row whether its `start` lies in one of its note's spans."""
    starts = _positions(rows, "start")
    spans_begun = np.searchsorted(np.sort(_positions(spans, "start")), starts, side="right")
    spans_ended = np.searchsorted(np.sort(_positions(spans, "end")), starts, side="right")
    return np.asarray(spans_begun > spans_ended)


def _positions(rows: pl.DataFrame, offset: str) -> Ints:
    """Joins each row's note and one of its offsets into a number that sorts as the pair does."""
    return np.asarray((rows["note"].to_numpy().astype(np.int64) << 32) + rows[offset].to_numpy())
