"""ToPMine (El-Kishky et al. 2014): mined phrases, and PhraseLDA, which gives each one topic.

PhraseLDA is TPM in which a word does not depend on the earlier words of its phrase.
"""

from functools import partial
from typing import Any, Self

import numpy as np

from clintopics.models.baselines.mining import Frequent, mine, segment
from clintopics.models.hyperparameters import TopmineHyperparameters
from clintopics.models.interface import History, Runtime
from clintopics.models.notes import Notes
from clintopics.models.tpm.counts import Counts, Priors
from clintopics.models.tpm.families import DIRICHLET
from clintopics.models.tpm.model import Tpm
from clintopics.models.tpm.training import Fitting
from clintopics.models.tpm.tree import Ngrams


class Topmine(Tpm):
    name = "topmine"

    def __init__(self, ngrams: Ngrams, counts: Counts, priors: Priors, **own: Any) -> None:
        """Without what was mined, it takes the corpus's phrases."""
        super().__init__(ngrams, counts, priors, **own)
        if own:  # other rules would tell it other boundaries
            self.protocol = "completion-of-phrases-mined-{:g}-{:g}-{:g}".format(*own["rules"])

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: TopmineHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        own, support, longest = {}, hyperparameters.support, hyperparameters.longest
        if hyperparameters.mine:
            own = mine(train, support=support, longest=longest)._asdict()
            own["rules"] = np.array([support, hyperparameters.significance, longest], np.float64)
        build = partial(cls, **own)
        return Fitting(build, DIRICHLET, _cut(train, own), valid, hyperparameters, runtime).cold()

    def cut(self, notes: Notes) -> Notes:
        return _cut(notes, self._own)


def _cut(notes: Notes, mined: dict[str, Any]) -> Notes:
    if not mined:
        return notes
    frequent, (_, significance, longest) = Frequent(mined["keys"], mined["uses"]), mined["rules"]
    return segment(notes, frequent, significance=significance, longest=int(longest))
