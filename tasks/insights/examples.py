"""Computes the table `topic_examples`: the notes in which each topic weighs most.

A topic's examples are of different patients, and no two are near-copies. Very short notes are left
out, because they are all one topic and show nothing.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from clintopics.models.analysis.regression import Outcomes
from clintopics.tasks.workspace.run_folder import RunFolder

_SHORTEST = 10  # modelled words
_CANDIDATES = 30  # for each example that is wanted
_WEIGHTS_AT_ONCE = 4_000_000
_OPENING = 8  # words
_MOST_SHARED = 0.6  # of the words that either of two notes has
_WORD = re.compile(r"[^\W\d_]+")


class _Wording(NamedTuple):
    opening: tuple[str, ...]
    words: frozenset[str]

    def is_like(self, other: "_Wording") -> bool:
        return len(self.words & other.words) > _MOST_SHARED * len(self.words | other.words)


def topic_examples(
    run: RunFolder, notes: pl.DataFrame, theta: Outcomes, count: int
) -> pl.DataFrame:
    """Returns `topic, rank, note_id, weight`. `notes` has `note_id, patient, size` for θ's rows."""
    sizes = notes["size"].to_numpy()
    long_enough = sizes >= min(_SHORTEST, float(np.median(sizes)))
    rows = np.flatnonzero(long_enough)
    candidates = [pl.DataFrame() for _ in range(theta.shape[1])]
    for some in np.array_split(rows, 1 + len(rows) * theta.shape[1] // _WEIGHTS_AT_ONCE):
        own_notes = notes[some]
        for topic, weights in enumerate(theta[some].T):
            best = candidates[topic]
            least = best["weight"][-1] if len(best) == _CANDIDATES * count else 0
            places = np.flatnonzero(weights >= least)
            better = own_notes[places].with_columns(weight=weights[places])
            candidates[topic] = _candidates(best.vstack(better), _CANDIDATES * count)
    wanted = pl.col("note_id").is_in(pl.concat(candidates)["note_id"].implode())
    found = run.scan("notes").filter(wanted).select("note_id", "text").collect(engine="streaming")
    texts = dict(found.iter_rows())

    @cache
    def wording(note_id: str) -> _Wording:
        words = _WORD.findall(texts[note_id].lower())
        return _Wording(tuple(words[:_OPENING]), frozenset(words))

    def unlike_each_other(note_ids: list[str]) -> list[str]:
        """Prefers notes that open differently too, but all of a hospital's may open alike."""
        chosen: dict[str, _Wording] = {}
        for may_open_alike in (False, True):
            for note_id in note_ids:
                if len(chosen) == count:
                    break
                own = wording(note_id)
                opens_alike = any(own.opening == other.opening for other in chosen.values())
                if (may_open_alike or not opens_alike) and not any(
                    map(own.is_like, chosen.values())
                ):
                    chosen[note_id] = own
        return list(chosen)

    return pl.concat(
        own.filter(pl.col("note_id").is_in(unlike_each_other(own["note_id"].to_list())))
        .select("note_id", "weight", topic=topic)
        .with_row_index("rank", 1)
        for topic, own in enumerate(candidates)
    )


def _candidates(notes: pl.DataFrame, count: int) -> pl.DataFrame:
    """Returns the heaviest note of each of the heaviest patients, in order."""
    best_of_patients = notes.group_by("patient").agg(pl.max("weight"))["weight"]
    return (
        notes.filter(pl.col("weight") >= best_of_patients.top_k(count).min())
        .sort("weight", "note_id", descending=[True, False])
        .unique("patient", keep="first", maintain_order=True)
        .head(count)
    )
