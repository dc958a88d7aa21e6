"""Compares the patients of some notes with all other patients who are like them.

Patients are alike, and so of one *stratum*, if they have similar numeric metadata, such as age, and
about as much text. Without the latter, a value whose notes are long would go with everything.
"""

import numpy as np
from scipy import sparse

from clintopics.models.analysis.disproportionality import Excess, against_others
from clintopics.models.notes import Ints, Reals
from clintopics.tasks.counting.population import Population, sum_by_group

_LENGTH_LIMITS = 2 ** np.arange(3, 15)  # of a patient's terms: under 8, under 16, and so on


class Comparison:
    """Holds the counts of all patients, from which those of a group's others follow by subtraction.

    Args:
        population: The notes and their patients.
        has: Whether each note has each event, as [notes, events].
        notes: The notes to look at, such as those of the last month.
    """

    def __init__(self, population: Population, has: sparse.csr_array, notes: Ints) -> None:
        self._population = population
        self._has = has
        self._patients, self._by_patient = population.by_patient(has, notes)
        self._strata = self._strata_of(notes)
        self._stratum_count = (len(_LENGTH_LIMITS) + 1) * (int(population.bands.max()) + 1)
        self._all_cases = sum_by_group(self._by_patient, self._strata, self._stratum_count).tocsc()
        self._all_sizes = self._sizes(self._strata)

    def excess(self, notes: Ints, least_patients: int) -> tuple[Ints, Excess]:
        """Returns the events that so many patients have in these notes, and the excess of each."""
        patients, group = self._population.by_patient(self._has, notes)
        counts = np.bincount(group.indices, minlength=group.shape[1])
        events = np.flatnonzero(counts >= least_patients)
        strata = self._strata_of(notes)
        cases = self._cases(group, strata, events)

        # A patient of the group is none of the others, whatever their other notes say.
        rows = np.searchsorted(self._patients, patients)
        own_cases = self._cases(self._by_patient[rows], self._strata[rows], events)
        other_cases = self._all_cases[:, events].toarray() - own_cases
        other_sizes = self._all_sizes - self._sizes(self._strata[rows])
        return events, against_others(cases, self._sizes(strata), other_cases, other_sizes)

    def _strata_of(self, notes: Ints) -> Ints:
        """Returns the stratum of each of the notes' patients, by these notes alone."""
        population = self._population
        patients = population.patients[notes]
        _, first, places = np.unique(patients, return_index=True, return_inverse=True)
        lengths = np.bincount(places, population.lengths[notes])
        length_classes = np.searchsorted(_LENGTH_LIMITS, lengths, "right")
        bands = population.bands[notes[first]]
        return np.asarray(bands * (len(_LENGTH_LIMITS) + 1) + length_classes)

    def _cases(self, by_patient: sparse.csr_array, strata: Ints, events: Ints) -> Reals:
        counts = sum_by_group(by_patient, strata, self._stratum_count)[:, events]
        return np.asarray(counts.toarray(), np.float64)

    def _sizes(self, strata: Ints) -> Reals:
        return np.bincount(strata, minlength=self._stratum_count).astype(np.float64)
