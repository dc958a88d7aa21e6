"""Reads a shard as a sequence of terms: its mentions, and the other words that are no stop words.

A term is written as its modelled words with spaces between them.
"""

import polars as pl

from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.run_folder import RunFolder

_TERM = pl.Schema(
    {
        "label": pl.String(),
        "term": pl.String(),
        "spellings": pl.List(pl.String),
        "stops": pl.List(pl.Boolean),
    }
)


def shard_terms(
    run: RunFolder, part: str, finder: WordFinder, settings: PhrasesSettings
) -> pl.DataFrame:
    """Columns `note` (its row in the part), `mention` and those of _TERM, in order."""
    rows = run.read("notes", part, ["note_id"]).with_row_index("note").cast({"note": pl.Int32})
    mentions = run.read("mentions", part).join(rows, on="note_id")
    words = _outside(run.read_work("words", part).filter(~pl.col("stop")), mentions).select(
        "note",
        "start",
        label="spelling",
        term="word",
        spellings=pl.concat_list("spelling"),
        stops=pl.concat_list("stop"),
        mention=False,
        affirmed=False,
    )
    terms = pl.concat([words, _mention_terms(mentions, finder, settings)])
    passages = run.read_work("passages", part)
    # A finding that many patients have is often put in the same words, and is no boilerplate.
    others = _outside(terms.filter(~pl.col("affirmed")), passages.filter(kind="template"))
    terms = _outside(pl.concat([others, terms.filter("affirmed")]), passages.filter(kind="copied"))
    skipped = run.read_work("sections", part).filter(
        pl.col("section").is_in(settings.skip_sections)
    )
    return _outside(terms, skipped).drop("start", "affirmed")


def _mention_terms(
    mentions: pl.DataFrame, finder: WordFinder, settings: PhrasesSettings
) -> pl.DataFrame:
    kept = mentions.filter(*[~pl.col(context) for context in settings.skip_contexts])
    kept = kept.with_columns(pl.col("negated") & settings.mark_negated, affirmed=~pl.col("negated"))
    distinct = kept.select("phrase", "negated").unique()
    terms = [_term(phrase, negated, finder) for phrase, negated in distinct.iter_rows()]
    known = distinct.hstack(pl.DataFrame(terms, _TERM, orient="row")).filter(pl.col("term") != "")
    return kept.join(known, on=["phrase", "negated"]).select(
        "note", "start", *_TERM, mention=True, affirmed="affirmed"
    )


def _term(phrase: str, negated: bool, finder: WordFinder) -> tuple[str, str, list[str], list[bool]]:
    words = finder.find(phrase)
    if not words or (len(words) == 1 and words[0].stop):
        return phrase, "", [], []
    stems = [word.word for word in words]
    if negated:
        return f"no {phrase}", "_".join(["no", *stems]), [f"no {phrase}"], [False]
    return phrase, " ".join(stems), [word.spelling for word in words], [word.stop for word in words]


def _outside(rows: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """The rows whose `start` is in none of the spans of their note, sorted."""
    before = spans.select("note", "start", until="end").sort("note", "start")
    return (
        rows.sort("note", "start")
        .join_asof(before, on="start", by="note", check_sortedness=False)
        .filter(pl.col("until").is_null() | (pl.col("start") >= pl.col("until")))
        .drop("until")
    )
