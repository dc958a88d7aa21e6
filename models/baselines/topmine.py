"""ToPMine (El-Kishky et al. 2014), which mines frequent phrases and then fits PhraseLDA to them.

PhraseLDA gives each phrase one topic. It is TPM in which a word does not depend on the earlier
words of its phrase, so it runs on TPM's samplers.
"""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from clintopics.models.baselines.topmine_phrases import FrequentNgrams, join_phrases, mine
from clintopics.models.hyperparameters import TopmineHyperparameters
from clintopics.models.interface import History, Runtime
from clintopics.models.notes import Notes
from clintopics.models.tpm.counts import Counts, Extras, Ngrams, Priors
from clintopics.models.tpm.model import Tpm
from clintopics.models.tpm.priors import DIRICHLET
from clintopics.models.tpm.training import Trainer


class Topmine(Tpm):
    """A trained PhraseLDA, with the frequent n-grams and the rules by which it cuts notes.

    Those are its extra arrays "keys", "uses" and "rules". Without them it takes the corpus's own
    phrases.
    """

    name = "topmine"

    def __init__(
        self,
        ngrams: Ngrams,
        counts: Counts,
        priors: Priors,
        extras: Extras | None = None,
        **mined: NDArray[Any],
    ) -> None:
        super().__init__(ngrams, counts, priors, extras, **mined)
        if mined:  # other rules cut other phrases, so their perplexities do not compare
            support, significance, longest = mined["rules"]
            self.protocol = f"completion-of-phrases-mined-{support:g}-{significance:g}-{longest:g}"

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: TopmineHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        """Mines the training notes' phrases, if the settings ask for it, and trains PhraseLDA."""
        mined: dict[str, Any] = {}
        if hyperparameters.mine:
            support = hyperparameters.support
            longest = hyperparameters.longest
            frequent = mine(train, support=support, longest=longest)
            mined["keys"] = frequent.keys
            mined["uses"] = frequent.counts
            mined["rules"] = np.array([support, hyperparameters.significance, longest], np.float64)
        train = _segment(train, mined)
        build_model = partial(cls, **mined)
        return Trainer(build_model, DIRICHLET, train, valid, hyperparameters, runtime).fit_cold()

    def segment(self, notes: Notes) -> Notes:
        """Cuts notes into phrases as the training notes were cut."""
        return _segment(notes, self.extra_arrays)


def _segment(notes: Notes, mined: dict[str, NDArray[Any]]) -> Notes:
    if not mined:
        return notes
    frequent = FrequentNgrams(keys=mined["keys"], counts=mined["uses"])
    _, significance, longest = mined["rules"]
    return join_phrases(notes, frequent, significance=significance, longest=int(longest))
