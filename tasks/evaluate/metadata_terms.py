"""Lists the words that each metadata value makes likelier, where its notes bear that out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from clintopics.models.analysis.ranking import lifted_terms
from clintopics.models.interface import Model
from clintopics.models.notes import Ints, Mask, Notes
from clintopics.tasks.workspace.arrays import Corpus

_LEAST_DEVIATIONS = 2.0  # by which a word's notes must exceed those expected from all notes


def metadata_terms(
    corpus: Corpus, model: Model, count: int, min_patients: int
) -> Iterator[dict[str, Any]]:
    """Yields the rows of `metadata_terms`: up to `count` words for each value."""
    weights = model.metadata_weights()
    if weights is None or not corpus.encoding.fields:
        return
    vocabulary = corpus.vocabulary
    word_counts = vocabulary["count"].to_numpy() * vocabulary["shown"].to_numpy()
    train = corpus.split("train")
    support = _Support(train)
    x = train.metadata.tocsc()
    uses = np.asarray(x.sum(axis=0), np.float64)
    for field, columns in corpus.encoding.spans():
        if field.labelled:
            # The last two columns, for other and missing values, count but are not listed.
            values = [(level, columns.start + n, 1) for n, level in enumerate(field.levels)]
            logits = weights[columns]
            prevalence = uses[columns] / uses[columns].sum()
        elif field.kind == "numeric" and field.centre:
            values = [("high", columns.start, 1), ("low", columns.start, -1)]
            logits = np.array([weights[columns.start], -weights[columns.start]])
            prevalence = np.array([0.5, 0.5])
        else:
            continue
        if not values or np.count_nonzero(prevalence) < 2:
            continue
        lists = lifted_terms(logits, prevalence, word_counts, len(word_counts))
        for (value, column, sign), (words, lifts) in zip(values, lists, strict=False):
            has_value = sign * x[:, [column]].toarray()[:, 0] > 0
            notes, patients, is_in_excess = support.among(has_value)
            is_supported = is_in_excess[words] & (patients[words] >= min_patients)
            for rank, place in enumerate(np.flatnonzero(is_supported)[:count], 1):
                word = int(words[place])
                yield {
                    "field": field.name,
                    "value": value,
                    "rank": rank,
                    "term": vocabulary["label"][word],
                    "log_lift": lifts[place],
                    "notes": notes[word],
                    "patients": patients[word],
                }


class _Support:
    """Counts the notes and the patients that use each word."""

    def __init__(self, notes: Notes) -> None:
        assert notes.patients is not None
        self._has_word = (notes.bags() > 0).astype(np.int32)  # [notes, V]
        self._rates = self._has_word.mean(axis=0)
        _, self._patients = np.unique(notes.patients, return_inverse=True)

    def among(self, chosen: Mask) -> tuple[Ints, Ints, Mask]:
        """Returns, for each word: its notes, its patients, and whether they are in excess."""
        rows = np.flatnonzero(chosen)
        entries = (np.ones(len(rows), np.int32), (self._patients[rows], rows))
        by_patient = sparse.csr_array(entries, (len(chosen),) * 2) @ self._has_word
        notes = by_patient.sum(axis=0)
        expected = self._rates * len(rows)
        variance = expected * (1 - self._rates) * (1 - chosen.mean())  # hypergeometric
        is_in_excess = notes - expected > _LEAST_DEVIATIONS * np.sqrt(variance)
        return notes, (by_patient > 0).sum(axis=0), is_in_excess
