"""Counts the uses and the patients of each word and phrase, without holding the corpus in memory.

Every piece of a term is counted too, so that "severe chronic cough" and "mild chronic cough"
together can make "chronic cough" common enough to be modelled.
"""

from functools import lru_cache

import polars as pl

from clintopics.tasks.workspace.run_folder import Parts

_ROWS_AT_ONCE = 2_000_000
_PIECE_COLUMNS = {"whole": pl.String, "term": pl.String, "label": pl.String, "stop": pl.Boolean}


def write_tally(work: Parts, part: str, terms: pl.DataFrame) -> int:
    """Writes how often each patient of one shard has each piece. Returns the rows written.

    `terms` are the shard's training terms, each with its `patient`.
    """
    whole = pl.concat_str("term", "label", separator="\n")
    uses = terms.group_by("patient", whole=whole).agg(count=pl.len().cast(pl.Int64))
    distinct = terms.select("term", "label", "spellings", "stops").unique(["term", "label"])
    rows = [piece for row in distinct.iter_rows() for piece in _pieces(*row)]
    pieces = pl.DataFrame(rows, _PIECE_COLUMNS, orient="row")
    tally = uses.join(pieces, on="whole").drop("whole")
    work.write("tally", part, tally.sort("patient"))
    return len(tally)


def sum_tallies(work: Parts, rows: int, notes: int) -> pl.DataFrame:
    """Returns `term, count, patients, label, stop, label_patients` for the whole corpus.

    `label` is the spelling that most patients have, and `label_patients` their number. The
    tallies, which have that many `rows`, are read for a range of patients at a time. A patient's
    number is below the number of `notes`.
    """
    step = -(-notes // (rows // _ROWS_AT_ONCE + 1))
    patients = pl.col("patient").n_unique().cast(pl.Int64)
    terms = pl.DataFrame()
    labels = pl.DataFrame()
    for first in range(0, notes, step):
        in_range = pl.col("patient").is_between(first, first + step, closed="left")
        tally = work.scan("tally").filter(in_range).collect()
        by_term = tally.group_by("term").agg(pl.col("count").sum(), patients=patients)
        labelled = tally.drop_nulls("label")
        by_label = labelled.group_by("term", "label", "stop").agg(label_patients=patients)
        terms = terms.vstack(by_term).group_by("term").sum()
        labels = labels.vstack(by_label).group_by("term", "label", "stop").sum()
    ranked = labels.sort("label_patients", "label", "stop", descending=[True, False, False])
    return terms.join(ranked.unique("term", keep="first"), on="term")


@lru_cache(maxsize=100_000)
def _pieces(
    term: str, label: str, spellings: str, stops: str
) -> list[tuple[str, str, str | None, bool]]:
    """Returns a row of _PIECE_COLUMNS for each run of consecutive words in a term.

    A piece has a label only if it could stand alone, as a word or as the term's ending. Of "left
    lower lobe", "lower lobe" can and "left lower" cannot.
    """
    whole = f"{term}\n{label}"
    words = term.split(" ")
    spelt = spellings.split("\t", len(words) - 1)
    rows = []
    for start in range(len(words)):
        is_stop = stops[start] == "1"
        for end in range(start + 1, len(words) + 1):
            is_word = end - start == 1
            piece_label = None
            if is_word:
                piece_label = spelt[start]
            elif end - start == len(words):
                piece_label = label
            elif end == len(words) and not is_stop:
                piece_label = " ".join(spelt[start:])
            rows.append((whole, " ".join(words[start:end]), piece_label, is_word and is_stop))
    return rows
