"""Least squares of many outcomes on one design, with intervals clustered by patient.

    symbol  name        shape   meaning
    X       design      [N, P]  a row for each note
    y       outcomes    [N, K]  a column for each topic; each is regressed on its own
    c       contrasts   [C, P]  a row for each weighted sum of coefficients that is wanted

With ⁺ the pseudo-inverse, a contrast's estimate is a weighted sum of the notes' outcomes:

    β = (XᵀX)⁺ Xᵀy     the coefficients
    e = y − Xβ         the residuals
    w = X (XᵀX)⁺ c     each note's weight, so that the estimate is cᵀβ = Σ_i w_i y_i

Its variance is estimated in two ways, in which g is a patient and i is a note:

    clustered = Σ_g (Σ_{i in g} w_i e_i)²
    pooled    = γ Σ_g (Σ_{i in g} w_i)² + (σ² − γ) Σ_i w_i²

The clustered variance assumes only that patients are independent. But most notes have next to none
of a topic, so a small group of notes often has no spread at all, and that variance alone would
find effects everywhere. The pooled one is a floor for it. It holds if all notes have the same
variance σ², the mean of e_i², and any two notes of a patient have the same covariance γ, the mean
of e_i e_j over such pairs, kept between 0 and σ².

The interval is Student's, with ν degrees of freedom:

    ν        = (Σ_g s_g)² / Σ_g s_g² − 1,  where s_g = max((Σ_{i in g} w_i)², Σ_{i in g} w_i²)
    variance = max(clustered · (1 + 1/ν), pooled) · N / (N − rank X)
    interval = cᵀβ ± t(0.975, ν) √variance

ν + 1 is the effective number of patients, after Satterthwaite. For the mean of n patients with one
note each it is n. For the difference of a small group from a large one, it is about the size of
the small group.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, sparse, stats

from clintopics.models.notes import Ints, Mask, Reals, starts_of

_VALUES_AT_ONCE = 500_000  # bounds the memory that the weights and residuals take
_NEGLIGIBLE = 1e-10  # an eigenvalue under this share of the largest one counts as zero


class Estimates(NamedTuple):
    """The results of `estimate`, each [contrasts, outcomes].

    All are NaN for a contrast that the design cannot tell, or that rests on under two patients.
    """

    value: Reals
    low: Reals  # of the 95% interval
    high: Reals
    p_value: Reals  # two-sided, against a value of 0


class Outcomes(Protocol):
    """A matrix that is read some rows at a time, and so need not fit in memory. An array is one."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of rows and columns."""

    def __getitem__(self, rows: Ints, /) -> Reals: ...


def estimate(
    design: sparse.csr_array,
    outcomes: Outcomes,
    contrasts: Reals,
    patients: Ints,
    rows: Ints | None = None,
) -> Estimates:
    """Estimates each contrast for each outcome, by the formulas at the head of this module.

    `patients` [N] has the same number for all notes of one patient. If the design's two columns
    mark January's and February's notes, the contrast [-1, 1] is the change in the mean outcome.
    `rows` [N] are the notes' rows of `outcomes`, if those are not all of them.
    """
    by_patient = np.argsort(patients, kind="stable")
    design = design[by_patient].astype(np.float64)
    rows = by_patient if rows is None else rows[by_patient]
    note_count = len(patients)

    gram = (design.T @ design).toarray()  # XᵀX
    inverse = np.linalg.pinv(gram, _NEGLIGIBLE, hermitian=True)
    coefficients = inverse @ sums_by_column(design, outcomes, rows)  # β [P, K]
    projection = inverse @ gram  # onto the contrasts that the design can tell
    rank = round(np.trace(projection))

    sums = _VarianceSums(len(contrasts), outcomes.shape[1])
    column_weights = inverse @ contrasts.T  # [P, C]
    notes_at_once = _VALUES_AT_ONCE // max(len(contrasts), outcomes.shape[1], 1)
    for notes, patient_sizes in _batches_of_whole_patients(patients, notes_at_once):
        weights = design[notes] @ column_weights  # w [notes, C]
        residuals = outcomes[rows[notes]] - design[notes] @ coefficients  # e [notes, K]
        sums.add(weights, residuals, patient_sizes)

    # A NaN among the degrees of freedom carries through to all results of its contrast.
    with np.errstate(divide="ignore", invalid="ignore"):
        freedom = sums.effective_patients() - 1  # ν [C]
        unknown = (freedom < 1) | ~_is_estimable(contrasts, projection) | (note_count <= rank)
        freedom[unknown] = np.nan
        freedom = freedom[:, None]
        variance = np.maximum(sums.clustered * (1 + 1 / freedom), sums.pooled())
        variance = variance * note_count / max(note_count - rank, 1)
        standard_error = np.sqrt(variance).clip(1e-12)

    value = np.where(np.isnan(standard_error), np.nan, contrasts @ coefficients)
    margin = stats.t.ppf(0.975, freedom) * standard_error
    p_value = 2 * stats.t.sf(np.abs(value) / standard_error, freedom)
    return Estimates(value, value - margin, value + margin, p_value)


def sums_by_column(design: sparse.csr_array, outcomes: Outcomes, rows: Ints) -> Reals:
    """Returns Xᵀy [P, K], where y is those rows of `outcomes`."""
    sums = np.zeros((design.shape[1], outcomes.shape[1]))
    notes_at_once = _VALUES_AT_ONCE // max(outcomes.shape[1], 1)
    for first in range(0, len(rows), notes_at_once):
        notes = slice(first, first + notes_at_once)
        sums += design[notes].T @ outcomes[rows[notes]]
    return sums


def credit_shared_effects(
    design: sparse.csr_array, contrasts: Reals, field_of_column: Ints
) -> Reals:
    """Rewrites the contrasts that the design cannot tell because one field determines another.

    A ward determines its hospital, so "this hospital against the others, in the same ward" has no
    answer. Many coefficients then fit equally well: β + Za for any a, where the columns of Z span
    the null space of X. For a contrast c of one field, this takes the coefficients under which the
    other fields explain least, so what two fields share is credited to both.

    With S the scatter matrix of the columns within each other field, those coefficients minimise
    (β + Za)ᵀ S (β + Za), which gives a = −(ZᵀSZ)⁺ ZᵀSβ. To apply cᵀ to them is to apply

        cᵀ − cᵀ Z (ZᵀSZ)⁺ ZᵀS

    to β itself, and that is the contrast returned. One that the design can tell has cᵀZ = 0, and
    stays as it is. `field_of_column` [P] numbers the field of each of the design's columns.
    """
    design = design.astype(np.float64)
    gram = (design.T @ design).toarray()
    column_sums = design.sum(axis=0)
    scatter = gram - np.outer(column_sums, column_sums) / design.shape[0]

    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    negligible = _NEGLIGIBLE * eigenvalues[-1]
    null_space = eigenvectors[:, eigenvalues <= negligible]  # Z
    projection = np.eye(len(gram)) - null_space @ null_space.T

    field_of_contrast = field_of_column[np.abs(contrasts).argmax(axis=1)]
    in_same_field = field_of_column[:, None] == field_of_column
    credited = contrasts.copy()
    for field in np.unique(field_of_contrast[~_is_estimable(contrasts, projection)]):
        scatter_of_others = scatter * in_same_field * (field_of_column != field)  # S
        null_scatter = null_space.T @ scatter_of_others  # ZᵀS
        inverse = linalg.pinvh(null_scatter @ null_space, atol=negligible)  # (ZᵀSZ)⁺
        shift = null_space @ inverse @ null_scatter
        of_field = field_of_contrast == field
        credited[of_field] -= contrasts[of_field] @ shift
    return credited


def q_values(p_values: Reals) -> Reals:
    """Adjusts p-values for the false-discovery rate, after Benjamini and Hochberg.

    All values of the array are one family of tests. A NaN is no test, and stays NaN.
    """
    adjusted = np.full_like(p_values, np.nan)
    tested = ~np.isnan(p_values)
    if tested.any():
        adjusted[tested] = stats.false_discovery_control(p_values[tested])
    return adjusted


def _is_estimable(contrasts: Reals, projection: Reals) -> Mask:
    """Tells which contrasts have the same value under all coefficients that fit best."""
    change = np.abs(contrasts @ projection - contrasts)
    return np.asarray(change.max(axis=1, initial=0) < 1e-6)


def _batches_of_whole_patients(patients: Ints, size: int) -> Iterator[tuple[slice, Ints]]:
    """Cuts the notes, once sorted by patient, into batches that divide no patient.

    Yields a batch's notes, and how many notes each of its patients has.
    """
    _, patient_sizes = np.unique(patients, return_counts=True)
    patient_starts = starts_of(patient_sizes)
    wanted_cuts = [*range(0, len(patients), size), len(patients)]
    cuts = np.unique(np.searchsorted(patient_starts, wanted_cuts))  # each at the next patient
    for first, end in pairwise(cuts):
        yield slice(patient_starts[first], patient_starts[end]), patient_sizes[first:end]


class _VarianceSums:
    """The sums over notes and patients from which the variances and ν are worked out."""

    def __init__(self, contrasts: int, outcomes: int) -> None:
        self.clustered = np.zeros((contrasts, outcomes))  # Σ_g (Σ_{i in g} w_i e_i)²

        self._squared_note_weights = np.zeros(contrasts)  # Σ_i w_i²
        self._squared_patient_weights = np.zeros(contrasts)  # Σ_g (Σ_{i in g} w_i)²
        self._shares = np.zeros(contrasts)  # Σ_g s_g
        self._squared_shares = np.zeros(contrasts)  # Σ_g s_g²

        self._squared_residuals = np.zeros(outcomes)  # Σ_i e_i²
        self._residual_products = np.zeros(outcomes)  # Σ e_i e_j, over the pairs
        self._notes = 0
        self._pairs = 0  # of two different notes of one patient, in either order

    def add(self, weights: Reals, residuals: Reals, patient_sizes: Ints) -> None:
        """Adds the weights [notes, C] and residuals [notes, K] of some whole patients."""
        starts = starts_of(patient_sizes)

        def sum_by_patient(values: Reals) -> Reals:
            return (
                values
                if len(values) == len(patient_sizes)
                else np.add.reduceat(values, starts[:-1])
            )

        # Most patients often have a single note, and one product serves all of those.
        single = np.repeat(patient_sizes == 1, patient_sizes)
        self.clustered += (weights[single] ** 2).T @ residuals[single] ** 2
        for patient in np.flatnonzero(patient_sizes > 1):
            notes = slice(starts[patient], starts[patient + 1])
            self.clustered += (weights[notes].T @ residuals[notes]) ** 2

        squared_note_weights = weights**2
        squared_patient_weights = sum_by_patient(weights) ** 2
        self._squared_note_weights += squared_note_weights.sum(axis=0)
        self._squared_patient_weights += squared_patient_weights.sum(axis=0)

        # The weights of a patient who is on both sides of a contrast cancel. The maximum makes
        # such a patient count all the same.
        shares = np.maximum(squared_patient_weights, sum_by_patient(squared_note_weights))
        self._shares += shares.sum(axis=0)
        self._squared_shares += (shares**2).sum(axis=0)

        # Within a patient, (Σ e_i)² is the sum of the squares and of the pairs' products.
        squared_residuals = (residuals**2).sum(axis=0)
        self._squared_residuals += squared_residuals
        self._residual_products += (sum_by_patient(residuals) ** 2).sum(axis=0) - squared_residuals
        self._notes += len(residuals)
        self._pairs += int(patient_sizes @ (patient_sizes - 1))

    def pooled(self) -> Reals:
        """Returns the pooled variance [C, K]."""
        variance = self._squared_residuals / self._notes  # σ²
        covariance = (self._residual_products / max(self._pairs, 1)).clip(0, variance)  # γ
        from_patients = self._squared_patient_weights[:, None] * covariance
        from_notes = self._squared_note_weights[:, None] * (variance - covariance)
        return np.asarray(from_patients + from_notes)

    def effective_patients(self) -> Reals:
        """Returns ν + 1 for each contrast."""
        return np.asarray(self._shares**2 / self._squared_shares)
