"""Least squares of many outcomes on one design, with intervals clustered by patient."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, stats

from clintopics.models.notes import Ints, Mask, Reals, starts_of

_NOTES_AT_ONCE = 10_000
_NEGLIGIBLE = 1e-10  # of the largest eigenvalue


class Estimates(NamedTuple):
    """Each is [contrasts, outcomes], and NaN for a contrast that the design cannot tell."""

    value: Reals
    low: Reals  # of the 95% interval
    high: Reals
    p_value: Reals


def estimate(
    design: sparse.csr_array, outcomes: Reals, contrasts: Reals, patients: Ints
) -> Estimates:
    """Of `contrasts` [C, P] of the coefficients of `design` [N, P] for `outcomes` [N, K].

    Most notes have next to none of a topic, so a small group often has no spread at all, and the
    clustered variance alone would find effects everywhere. It is therefore never taken as lower
    than it would be if every patient varied as the others do.
    """
    order = np.argsort(patients, kind="stable")
    design, outcomes = design[order].astype(np.float64), outcomes[order]
    starts = starts_of(np.unique(patients, return_counts=True)[1])
    gram = (design.T @ design).toarray()
    inverse = np.linalg.pinv(gram, _NEGLIGIBLE, hermitian=True)
    coefficients = inverse @ (design.T @ outcomes)
    sums = _Sums(len(contrasts), outcomes.shape[1])
    edges = np.unique(np.searchsorted(starts, [*range(0, starts[-1], _NOTES_AT_ONCE), starts[-1]]))
    for first, end in pairwise(edges):
        notes = slice(starts[first], starts[end])
        errors = outcomes[notes] - design[notes] @ coefficients
        sums.add(design[notes] @ (inverse @ contrasts.T), errors, np.diff(starts[first : end + 1]))

    spare = len(order) - round(np.trace(inverse @ gram))
    with np.errstate(divide="ignore", invalid="ignore"):
        freedom = sums.effective_patients() - 1
        freedom[(freedom < 1) | ~_estimable(contrasts, inverse @ gram) | (spare < 1)] = np.nan
        variance = np.maximum(sums.clustered * (1 + 1 / freedom)[:, None], sums.pooled())
        error = np.sqrt(variance * len(order) / max(spare, 1)).clip(1e-12)
    value = np.where(np.isnan(error), np.nan, contrasts @ coefficients)
    reach = stats.t.ppf(0.975, freedom)[:, None] * error
    p_value = 2 * stats.t.sf(np.abs(value) / error, freedom[:, None])
    return Estimates(value, value - reach, value + reach, p_value)


def crediting_ties(design: sparse.csr_array, contrasts: Reals, fields: Ints) -> Reals:
    """The contrasts, for fields that partly determine each other, as wards do their hospital.

    Many coefficients then fit equally well. A contrast is of those under which each other
    field explains least, so what two fields share is credited to both. Any other stays as it is.
    `fields` [P] numbers the field of each column.
    """
    design = design.astype(np.float64)
    gram, sums = (design.T @ design).toarray(), design.sum(axis=0)
    sizes, directions = np.linalg.eigh(gram)
    least = _NEGLIGIBLE * sizes[-1]
    ties, spread = directions[:, sizes <= least], gram - np.outer(sums, sums) / design.shape[0]
    owners, credited = fields[np.abs(contrasts).argmax(axis=1)], contrasts.copy()
    for field in np.unique(owners[~_estimable(contrasts, np.eye(len(gram)) - ties @ ties.T)]):
        pull = ties.T @ (spread * (fields[:, None] == fields) * (fields != field))
        shift = ties @ linalg.pinvh(pull @ ties, atol=least) @ pull
        credited[owners == field] -= contrasts[owners == field] @ shift
    return credited


def q_values(p_values: Reals) -> Reals:
    """Benjamini and Hochberg's, over all that are not NaN."""
    found, tested = np.full_like(p_values, np.nan), ~np.isnan(p_values)
    if tested.any():
        found[tested] = stats.false_discovery_control(p_values[tested])
    return found


def _estimable(contrasts: Reals, projection: Reals) -> Mask:
    return np.asarray(np.abs(contrasts @ projection - contrasts).max(axis=1, initial=0) < 1e-6)


class _Sums:
    """An estimate is the sum of the notes' outcomes, each times its `weight` for that contrast."""

    def __init__(self, contrasts: int, outcomes: int) -> None:
        self.clustered = np.zeros((contrasts, outcomes))
        self._by_note, self._by_patient, self._shares, self._fourths = np.zeros((4, contrasts))
        self._squares, self._products = np.zeros((2, outcomes))  # of one patient's errors
        self._notes = self._pairs = 0

    def add(self, weights: Reals, errors: Reals, sizes: Ints) -> None:
        """Weights [n, C] and errors [n, K] of whole patients, who have `sizes` notes."""
        starts, alone = starts_of(sizes), np.repeat(sizes == 1, sizes)
        self.clustered += (weights[alone] ** 2).T @ errors[alone] ** 2
        for patient in np.flatnonzero(sizes > 1):
            own = slice(starts[patient], starts[patient + 1])
            self.clustered += (weights[own].T @ errors[own]) ** 2
        by_patient, squares = np.add.reduceat(weights, starts[:-1]) ** 2, (errors**2).sum(axis=0)
        self._by_note += (weights**2).sum(axis=0)
        self._by_patient += by_patient.sum(axis=0)
        # A patient's weights cancel where the patient is on both sides of a contrast.
        shares = np.maximum(by_patient, np.add.reduceat(weights**2, starts[:-1]))
        self._shares += shares.sum(axis=0)
        self._fourths += (shares**2).sum(axis=0)
        self._squares += squares
        self._products += (np.add.reduceat(errors, starts[:-1]) ** 2).sum(axis=0) - squares
        self._notes, self._pairs = self._notes + len(errors), self._pairs + int(sizes @ (sizes - 1))

    def pooled(self) -> Reals:
        """The variance if all notes have one spread, and one correlation within a patient."""
        total = self._squares / self._notes
        shared = (self._products / max(self._pairs, 1)).clip(0, total)
        return np.asarray(
            self._by_patient[:, None] * shared + self._by_note[:, None] * (total - shared)
        )

    def effective_patients(self) -> Reals:
        """About as many as the smaller of two groups has (Satterthwaite)."""
        return np.asarray(self._shares**2 / self._fourths)
