"""Declares each model's hyperparameters, with their defaults, bounds and descriptions.

Each class is one section of the settings. Saved models hold the names of the fields, and cache keys
depend on their order, so neither may change.
"""

import math
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple


def _option(default: Any, description: str, **bounds: float) -> Any:
    """Declares a field. The bounds are pydantic's: `ge`, `gt`, `le` and `lt`."""
    return field(default=default, metadata={"description": description, **bounds})


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """The base class of every model's hyperparameters."""

    # The model's name in the settings and in the tables.
    name: ClassVar[str]
    # Inherited fields that this model does not offer as settings.
    unused: ClassVar[tuple[str, ...]] = ()
    # Fields that may change without forcing a cold start. Empty if the model has no warm start.
    adjustable: ClassVar[tuple[str, ...]] = ()

    topics: int | None = _option(
        None, "Number of topics; by default it grows with the size of the corpus", ge=1
    )

    @classmethod
    def options(cls) -> list[Field[Any]]:
        """Lists the fields that are settings of this model."""
        return [option for option in fields(cls) if option.name not in cls.unused]

    @classmethod
    def with_profile(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Returns the given settings, completed with the defaults of the profile that they name."""
        return given

    def values(self) -> dict[str, Any]:
        """Returns the value of each of this model's settings, by name."""
        return {option.name: getattr(self, option.name) for option in self.options()}

    def continues(self, earlier: dict[str, Any]) -> bool:
        """Tells whether training with these values can start warm from a model with `earlier` ones.

        A setting that did not exist when the earlier model was trained counts as unchanged.
        """
        if not self.adjustable:
            return False
        for name, value in self.values().items():
            if name not in self.adjustable and earlier.get(name, value) != value:
                return False
        return True

    def sees_metadata(self) -> bool:
        """Tells whether the model is given the notes' metadata."""
        return False

    def topic_count(self, words: int, notes: int = 0) -> int:
        """Returns the number of topics for a corpus with this many training words and notes.

        Unless `topics` is set, it grows with the square root of the words, in steps of 5, from 2 to
        100. Half a million words get 50 topics. Many short notes get a topic for every 250.
        """
        if self.topics:
            return self.topics
        suited = 5 * max(round(math.sqrt(words) / 70), notes // 1250)
        return min(100, max(2, suited))


@dataclass(frozen=True, kw_only=True)
class GibbsHyperparameters(Hyperparameters):
    """The hyperparameters that the models trained by Gibbs sampling share."""

    iterations: int = _option(
        1000, "Maximum number of Gibbs sweeps; `tolerance` may end training sooner", ge=1
    )
    start_iterations: int = _option(
        300, "Sweeps of the LDA on words that gives the first topics; 0 starts at random", ge=0
    )
    candidates: float = _option(
        1.6,
        "The starting LDA has this many times `topics` topics, of which the most coherent are kept",
        ge=1,
    )
    backend: Literal["auto", "numba", "torch"] = _option(
        "auto", "Which sampler to use; auto is torch if `device` gives it a GPU, and else numba"
    )
    tolerance: float = _option(
        0.001,
        "Stop when 50 sweeps raise the log-likelihood per word by less than this; 0 is off",
        ge=0,
    )


@dataclass(frozen=True, kw_only=True)
class TpmHyperparameters(GibbsHyperparameters):
    """The hyperparameters of the Topical Phrase Model."""

    name = "tpm"
    adjustable = ("warm_iterations", "backend")

    iterations: int = _option(
        130, "Maximum number of Gibbs sweeps; `tolerance` may end training sooner", ge=1
    )
    start_iterations: int = _option(
        40, "Passes of the NMF, or the paper's LDA, that gives the first topics; 0 is random", ge=0
    )
    candidates: float = _option(
        1.0,
        "Above 1, start from an LDA with this many times `topics` topics, and keep the most "
        "coherent; it implies the profile `paper`",
        ge=1,
    )
    warm_iterations: int | None = _option(
        None,
        "Gibbs sweeps after a warm start; by default 50, and down to 10 in a large corpus",
        ge=1,
    )
    profile: Literal["default", "paper"] = _option(
        "default", "Ours, or the paper's plain model: started from LDA, with up to 1,000 sweeps"
    )
    seeds: dict[str, list[str]] = field(
        default_factory=dict,
        hash=False,
        metadata={"description": "Topics of your own: each name with a list of its terms"},
    )

    @classmethod
    def with_profile(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Returns the given settings, completed with the paper's if they ask for its profile."""
        has_candidates = str(given.get("candidates", 1)) not in ("1", "1.0")
        if has_candidates and given.get("profile") == "default":
            raise ValueError("`candidates` above 1 needs the profile paper; remove one of the two")
        if not (has_candidates or given.get("profile") == "paper"):
            return given
        return {"profile": "paper", "iterations": 1000, "start_iterations": 300} | given

    def warm_sweeps(self, words: int) -> int:
        """Returns the number of sweeps after a warm start on this many training words."""
        return self.warm_iterations or usual_warm_sweeps(words)


def usual_warm_sweeps(words: int) -> int:
    """Returns 50 for up to two million training words, and then fewer, down to 10.

    Most of those sweeps serve to average the sampler's noise, of which a large corpus has little.
    """
    return min(50, max(10, 100_000_000 // words))


@dataclass(frozen=True, kw_only=True)
class LdaHyperparameters(GibbsHyperparameters):
    """The hyperparameters of latent Dirichlet allocation."""

    name = "lda"

    start_iterations: int = _option(
        0, "Sweeps of the LDA on words that gives the first topics; 0 starts at random", ge=0
    )
    unit: Literal["word", "phrase"] = _option(
        "word", "Whether to model single words, or each whole phrase as if it were one word"
    )


@dataclass(frozen=True, kw_only=True)
class TopmineHyperparameters(GibbsHyperparameters):
    """The hyperparameters of ToPMine, which mines phrases and then runs PhraseLDA on them."""

    name = "topmine"

    start_iterations: int = _option(
        0, "Sweeps of the LDA on words that gives the first topics; 0 starts at random", ge=0
    )
    mine: bool = _option(
        True, "Mine frequent phrases; false runs PhraseLDA on the phrases that clintopics found"
    )
    support: int = _option(5, "Minimum number of times that a mined phrase must occur", ge=1)
    significance: float = _option(
        4.0,
        "Join two phrases if they are adjacent this many standard deviations more than by chance",
        ge=0,
    )
    longest: int = _option(6, "Maximum number of words in a mined phrase", ge=2)


@dataclass(frozen=True, kw_only=True)
class TngHyperparameters(GibbsHyperparameters):
    """The hyperparameters of Topical N-Grams."""

    name = "tng"
    unused = ("start_iterations", "candidates", "backend")

    start_iterations: int = 0
    unigram_prior: float = _option(1.0, "Prior count for a word to start a new phrase", gt=0)
    bigram_prior: float = _option(
        1.0, "Prior count for a word to continue the phrase of the word before it", gt=0
    )


@dataclass(frozen=True, kw_only=True)
class ProdldaHyperparameters(Hyperparameters):
    """The hyperparameters of ProdLDA."""

    name = "prodlda"

    epochs: int = _option(30, "Number of passes over the training notes", ge=1)
    batch_size: int = _option(128, "Notes in one training step; fewer in a small corpus", ge=2)
    learning_rate: float = _option(0.01, "Adam's learning rate in the first epoch", gt=0)
    alpha: float = _option(1.0, "Parameter α of the Dirichlet prior on topic proportions", gt=0)


class Wiring(NamedTuple):
    """Says which inputs a recurrent model has. MeTRNN and its baselines differ only in this."""

    # Where the topic proportions θ come from: a recognition network that is trained with the
    # rest, a ProdLDA that was trained before, or nowhere.
    theta: Literal["learned", "prodlda"] | None
    metadata: bool  # whether it is given the metadata x
    into_cell: bool = False  # whether θ and x feed the recurrent cell as well as the output


@dataclass(frozen=True, kw_only=True)
class MetrnnHyperparameters(Hyperparameters):
    """The hyperparameters of MeTRNN, which its recurrent baselines inherit."""

    name = "metrnn"
    adjustable = ("warm_epochs", "warm_rate", "replay", "processes", "batch_size", "max_words")

    profile: Literal["default", "paper"] = _option(
        "default", "Which defaults the model's other settings take: ours, or the paper's"
    )
    cell: Literal["lstm", "gru", "rnn"] = _option("lstm", "Kind of recurrent cell")
    hidden: int = _option(200, "Size of the hidden state and of the word embeddings", ge=1)
    epochs: int = _option(10, "Maximum number of passes over the training notes", ge=1)
    patience: int = _option(
        3, "Stop after this many epochs without a lower validation perplexity", ge=1
    )
    batch_size: int | None = _option(
        None, "Notes in one training step, or more short ones; by default 16, more on a GPU", ge=1
    )
    window: int = _option(
        50, "Words of each note in one training step; gradients reach no further back", ge=1
    )
    optimizer: Literal["adamw", "adagrad"] = _option(
        "adamw", "Which optimiser to use; under adamw the learning rate warms up and then falls"
    )
    learning_rate: float = _option(0.01, "Peak learning rate", gt=0)
    weight_decay: float = _option(
        0.15, "Weight decay; it is scaled down for a corpus of over half a million words", ge=0
    )
    dropout: float = _option(0.35, "Dropout rate before and after the recurrent cell", ge=0, lt=1)
    tied: bool = _option(True, "Use the same word embeddings for the input and the output")
    pointer: int = _option(150, "How many words back the model may copy from; 0 is off", ge=0)
    echo: bool = _option(
        True, "When copying, also weigh a word's distance and whether it followed the same words"
    )
    prefix_training: bool = _option(
        True, "In training, infer topic proportions from the earlier words, not the whole note"
    )
    bag_weight: float = _option(
        1.0, "Weight of a bag-of-words loss that keeps the topics readable; 0 is off", ge=0
    )
    start_iterations: int = _option(
        60, "Sweeps of the TPM that gives the first topics; 0 starts at random", ge=0
    )
    samples: int = _option(
        512, "About how many words the sampled softmax draws in training; 0 uses all words", ge=0
    )
    warm_epochs: int = _option(1, "Number of passes over the new notes after a warm start", ge=1)
    warm_rate: float = _option(0.05, "Factor on `learning_rate` after a warm start", gt=0)
    replay: float = _option(
        8.0, "How many old notes are read again for each new one after a warm start", ge=0
    )
    processes: int = _option(
        1, "Number of processes that train the model together, on GPUs or Dask workers", ge=1
    )
    alpha: float = _option(1.0, "Parameter α of the Dirichlet prior on topic proportions", gt=0)
    beta: float = _option(1.0, "Weight β that the KL term of the loss rises to in training", ge=0)
    max_words: int = _option(
        50_000_000, "Most words to read in all epochs together; 0 is no limit", ge=0
    )

    @classmethod
    def with_profile(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Returns the given settings, completed with the paper's if they name its profile."""
        if given.get("profile") != "paper":
            return given
        defaults = {name: value for name, value in _PAPER_PROFILE.items() if name not in cls.unused}
        return defaults | given

    def words_to_read(self, words: int, new_share: float | None) -> float:
        """Estimates the words of all epochs. `new_share` of the notes are new in a warm start."""
        passes: float = self.epochs
        if new_share is not None:
            passes = self.warm_epochs * min(1, new_share * (1 + self.replay))
        return min(passes * words, self.max_words or math.inf)

    def wiring(self) -> Wiring:
        """Returns MeTRNN's inputs: learned topic proportions, and the metadata."""
        return Wiring("learned", metadata=True)

    def sees_metadata(self) -> bool:
        """Tells whether the model is given the notes' metadata."""
        return self.wiring().metadata

    def topic_count(self, words: int, notes: int = 0) -> int:
        """Returns the number of topics, which is 0 for a model without topic proportions."""
        if self.wiring().theta is None:
            return 0
        return super().topic_count(words, notes)


@dataclass(frozen=True, kw_only=True)
class TopicrnnHyperparameters(MetrnnHyperparameters):
    """The hyperparameters of TopicRNN, which is MeTRNN without the metadata."""

    name = "topicrnn"

    @classmethod
    def with_profile(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Completes the settings as MeTRNN does, but with β = 1: Table VI gives TopicRNN no β."""
        return super().with_profile({"beta": 1.0} | given)

    def wiring(self) -> Wiring:
        """Returns TopicRNN's inputs: learned topic proportions alone."""
        return Wiring("learned", metadata=False)


@dataclass(frozen=True, kw_only=True)
class CrnnHyperparameters(MetrnnHyperparameters):
    """The hyperparameters of the contextual RNN, whose cell is fed topics, metadata or both."""

    name = "crnn"
    unused = ("prefix_training", "start_iterations", "alpha", "beta")

    features: Literal["topics", "metadata", "both"] = _option(
        "both", "What the model is given: ProdLDA's topics of the earlier words, metadata, or both"
    )

    def wiring(self) -> Wiring:
        """Returns the inputs that `features` chooses."""
        if self.features == "metadata":
            return Wiring(None, metadata=True, into_cell=True)
        return Wiring("prodlda", metadata=self.features == "both", into_cell=True)


@dataclass(frozen=True, kw_only=True)
class RnnHyperparameters(MetrnnHyperparameters):
    """The hyperparameters of the plain recurrent language model."""

    name = "rnn"
    unused = ("topics", "bag_weight", *CrnnHyperparameters.unused)

    bag_weight: float = 0.0

    def wiring(self) -> Wiring:
        """Returns the plain model's inputs: neither topic proportions nor metadata."""
        return Wiring(None, metadata=False)


# Every model's hyperparameters, by the model's name.
HYPERPARAMETERS: dict[str, type[Hyperparameters]] = {
    kind.name: kind
    for kind in (
        TpmHyperparameters,
        MetrnnHyperparameters,
        LdaHyperparameters,
        TopmineHyperparameters,
        TngHyperparameters,
        ProdldaHyperparameters,
        RnnHyperparameters,
        CrnnHyperparameters,
        TopicrnnHyperparameters,
    )
}

# The MeTRNN paper's Table VI for the 20 Newsgroups corpus, with our additions switched off.
_PAPER_PROFILE = {
    "hidden": 128,
    "batch_size": 32,
    "optimizer": "adagrad",
    "learning_rate": 0.05,
    "weight_decay": 0.0,
    "dropout": 0.0,
    "tied": False,
    "pointer": 0,
    "prefix_training": False,
    "bag_weight": 0.0,
    "start_iterations": 0,
    "samples": 0,
    "max_words": 0,
    "alpha": 1.0,
    "beta": 0.01,
}
