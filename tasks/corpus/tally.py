"""Counts the patients behind each word and each piece of a phrase, without holding the corpus."""

import polars as pl

from clintopics.tasks.workspace.run_folder import RunFolder

_ROWS_AT_ONCE = 2_000_000
_PIECE = {"whole": pl.String, "term": pl.String, "label": pl.String, "stop": pl.Boolean}


def tally_shard(run: RunFolder, part: str, terms: pl.DataFrame) -> int:
    """`terms` are a shard's training terms, with their `patient`. Returns the rows written."""
    whole = pl.concat_str("term", "label", separator="\n")
    uses = terms.group_by("patient", whole=whole).agg(count=pl.len().cast(pl.Int64))
    distinct = terms.select("term", "label", "spellings", "stops").unique(["term", "label"])
    pieces = [piece for row in distinct.iter_rows() for piece in _pieces(*row)]
    rows = uses.join(pl.DataFrame(pieces, _PIECE, orient="row"), on="whole").drop("whole")
    run.write_work("pieces", part, rows.sort("patient"))
    return len(rows)


def totals(run: RunFolder, rows: int, patients: int) -> pl.DataFrame:
    """`term, count, patients`; and its commonest `label` with that one's `stop` and `spelt`,
    the patients who have it."""
    step = -(-patients // (rows // _ROWS_AT_ONCE + 1))
    terms: list[pl.DataFrame] = []
    labels: list[pl.DataFrame] = []
    distinct = pl.col("patient").n_unique().cast(pl.Int64)
    for first in range(0, patients, step):
        within = pl.col("patient").is_between(first, first + step, closed="left")
        some = run.scan_work("pieces").filter(within).collect()
        by_term = some.group_by("term").agg(pl.col("count").sum(), patients=distinct)
        by_label = some.drop_nulls("label").group_by("term", "label", "stop").agg(spelt=distinct)
        terms = [pl.concat([*terms, by_term]).group_by("term").sum()]
        labels = [pl.concat([*labels, by_label]).group_by("term", "label", "stop").sum()]
    ranked = labels[0].sort("spelt", "label", "stop", descending=[True, False, False])
    return terms[0].join(ranked.unique("term", keep="first"), on="term")


def _pieces(
    term: str, label: str, spellings: list[str], stops: list[bool]
) -> list[tuple[str, str, str | None, bool]]:
    """A piece has a label if it could stand alone: "lower lobe" can, and "left lower" cannot."""
    words, found = term.split(" "), []
    for start in range(len(words)):
        for end in range(start + 1, len(words) + 1):
            single, ending = end == start + 1, end == len(words) and not stops[start]
            written = " ".join(spellings[start:end]) if single or ending else None
            written = label if (start, end) == (0, len(words)) and not single else written
            piece = " ".join(words[start:end])
            found.append((f"{term}\n{label}", piece, written, single and stops[start]))
    return found
