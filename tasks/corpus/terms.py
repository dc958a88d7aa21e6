"""Reads notes as sequences of terms: their mentions, and the other words that are no stop words.

A term is written as its modelled words with spaces between them. "Denies fever. Has chest pain
when walking" has the terms `no_fever`, `chest pain` and `walk`.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from clintopics.models.notes import Ints, Mask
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
    lone_words = words.filter(~pl.col("stop"), ~_is_inside(words, mentions)).select(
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
    keys = list(zip(mentions["phrase"], marked, strict=True))
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    rows = [_term(phrase, finder, negated=negated) for phrase, negated in places]
    distinct = pl.DataFrame(rows, _TERM_COLUMNS, orient="row")
    row_of_mention = pl.Series(map(places.get, keys), dtype=pl.UInt32)
    columns = distinct[row_of_mention].get_columns()
    terms = mentions.select("note", "start", *columns, mention=True, affirmed=~pl.col("negated"))
    return terms.filter(pl.col("term") != "")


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


def _is_inside(rows: pl.DataFrame, spans: pl.DataFrame) -> Mask:
    """Returns for each row whether its `start` lies in one of its note's spans."""
    starts = _positions(rows, "start")
    spans_begun = np.searchsorted(np.sort(_positions(spans, "start")), starts, side="right")
    spans_ended = np.searchsorted(np.sort(_positions(spans, "end")), starts, side="right")
    return np.asarray(spans_begun > spans_ended)


def _positions(rows: pl.DataFrame, offset: str) -> Ints:
    """Joins each row's note and one of its offsets into a number that sorts as the pair does."""
    return np.asarray((rows["note"].to_numpy().astype(np.int64) << 32) + rows[offset].to_numpy())
