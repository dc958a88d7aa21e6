"""Each model's hyperparameters. The settings tree reads their bounds and descriptions."""

import math
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple


def _option(default: Any, description: str, **bounds: float) -> Any:
    return field(default=default, metadata={"description": description, **bounds})


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    name: ClassVar[str]
    unused: ClassVar[tuple[str, ...]] = ()  # inherited fields that are no settings of this model
    # Fields that may change under a warm start; none if the model has no warm start.
    adjustable: ClassVar[tuple[str, ...]] = ()

    topics: int | None = _option(None, "Number of topics; by default suits the corpus's size", ge=1)

    @classmethod
    def options(cls) -> list[Field[Any]]:
        return [option for option in fields(cls) if option.name not in cls.unused]

    @classmethod
    def with_profile(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Adds the values that a profile among the given ones stands for."""
        return given

    def values(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in self.options()}

    def continues(self, earlier: dict[str, Any]) -> bool:
        """Whether a model with those values can be the start of one with these."""
        fixed = {key: value for key, value in self.values().items() if key not in self.adjustable}
        return bool(self.adjustable) and all(earlier.get(k, v) == v for k, v in fixed.items())

    def sees_metadata(self) -> bool:
        return False

    def topic_count(self, words: int) -> int:
        """The number of topics for this many training words: 50 for about half a million."""
        return self.topics or min(100, max(2, 5 * round(math.sqrt(words) / 70)))


@dataclass(frozen=True, kw_only=True)
class GibbsHyperparameters(Hyperparameters):
    iterations: int = _option(1000, "Most sweeps; fewer once the likelihood levels off", ge=1)
    start_iterations: int = _option(300, "Sweeps of the word LDA that it starts from", ge=0)
    candidates: float = _option(
        1.6, "That LDA has this many times the topics, and the most coherent are kept", ge=1
    )
    backend: Literal["auto", "numba", "torch"] = _option(
        "auto", "The sampler; auto is torch where `device` gives it a GPU, else numba"
    )
    tolerance: float = _option(
        0.001, "Stop when 50 sweeps gain less log-likelihood a word than this; 0 never stops", ge=0
    )


@dataclass(frozen=True, kw_only=True)
class TpmHyperparameters(GibbsHyperparameters):
    name = "tpm"
    adjustable = ("warm_iterations", "backend")

    warm_iterations: int = _option(50, "Sweeps after a warm start", ge=1)


@dataclass(frozen=True, kw_only=True)
class LdaHyperparameters(GibbsHyperparameters):
    name = "lda"

    start_iterations: int = _option(0, "Sweeps of TPM's start; 0 starts at random", ge=0)
    unit: Literal["word", "phrase"] = _option("word", "Model words, or each phrase as one word")


@dataclass(frozen=True, kw_only=True)
class TopmineHyperparameters(GibbsHyperparameters):
    name = "topmine"

    start_iterations: int = _option(0, "Sweeps of TPM's start; 0 starts at random", ge=0)
    mine: bool = _option(True, "Mine frequent phrases; false is PhraseLDA on the corpus's own")
    support: int = _option(5, "Fewest uses of a mined phrase", ge=1)
    significance: float = _option(4.0, "Standard deviations above chance that join phrases", ge=0)
    longest: int = _option(6, "Most words in a mined phrase", ge=2)


@dataclass(frozen=True, kw_only=True)
class TngHyperparameters(GibbsHyperparameters):
    name = "tng"
    unused = ("start_iterations", "candidates", "backend")

    start_iterations: int = 0
    unigram_prior: float = _option(1.0, "Prior count of a word's starting afresh", gt=0)
    bigram_prior: float = _option(1.0, "Prior count of its continuing the word before", gt=0)


@dataclass(frozen=True, kw_only=True)
class ProdldaHyperparameters(Hyperparameters):
    name = "prodlda"

    epochs: int = _option(30, "Passes over the training split", ge=1)
    batch_size: int = _option(128, "Notes in one step", ge=2)
    learning_rate: float = _option(0.01, "Adam's highest rate", gt=0)
    alpha: float = _option(1.0, "The Dirichlet prior of θ", gt=0)


class Wiring(NamedTuple):
    """What tells the recurrent models apart."""

    theta: Literal["learned", "prodlda"] | None
    metadata: bool
    into_cell: bool = False  # θ and x feed the cell too, not only the output


@dataclass(frozen=True, kw_only=True)
class MetrnnHyperparameters(Hyperparameters):
    name = "metrnn"
    adjustable = ("warm_epochs", "warm_rate", "replay", "processes", "batch_size")

    profile: Literal["default", "paper"] = _option(
        "default", "Which defaults its other settings take"
    )
    cell: Literal["lstm", "gru", "rnn"] = _option("lstm", "The recurrent cell")
    hidden: int = _option(200, "Units of the cell and of the word embeddings", ge=1)
    epochs: int = _option(10, "Most passes over the training split", ge=1)
    patience: int = _option(3, "Stop after this many epochs without a better validation", ge=1)
    batch_size: int = _option(
        16, "Notes read side by side in one step; more if they are short", ge=1
    )
    window: int = _option(50, "Words of truncated backpropagation", ge=1)
    optimizer: Literal["adamw", "adagrad"] = _option("adamw", "AdamW also decays its rate")
    learning_rate: float = _option(0.01, "The optimiser's highest rate", gt=0)
    weight_decay: float = _option(
        0.15, "Shrinks the weights at each step; less beyond half a million words", ge=0
    )
    dropout: float = _option(0.35, "Dropout before and after the cell", ge=0, lt=1)
    tied: bool = _option(True, "Input and output share their word embeddings")
    pointer: int = _option(150, "How many earlier words the model may copy from; 0 is off", ge=0)
    echo: bool = _option(True, "The pointer weighs distance, and what followed the same words")
    prefix_training: bool = _option(True, "Train on θ of the earlier words, not the whole note")
    bag_weight: float = _option(
        1.0, "Weight of a bag-of-words loss that keeps topics readable; 0 is off", ge=0
    )
    start_iterations: int = _option(200, "Sweeps of the word LDA that the topics start from", ge=0)
    samples: int = _option(512, "Words drawn for the softmax in training; 0 uses them all", ge=0)
    warm_epochs: int = _option(2, "Passes over the new notes after a warm start", ge=1)
    warm_rate: float = _option(0.05, "Share of the learning rate after a warm start", gt=0)
    replay: float = _option(8.0, "Old notes read beside each new one after a warm start", ge=0)
    processes: int = _option(1, "Processes that train it together: GPUs, or Dask workers", ge=1)
    alpha: float = _option(1.0, "The Dirichlet prior of θ", gt=0)
    beta: float = _option(1.0, "Final weight of the KL term", ge=0)

    @classmethod
    def with_profile(cls, given: dict[str, Any]) -> dict[str, Any]:
        paper = _PAPER if given.get("profile") == "paper" else {}
        return {key: value for key, value in paper.items() if key not in cls.unused} | given

    def wiring(self) -> Wiring:
        return Wiring("learned", metadata=True)

    def sees_metadata(self) -> bool:
        return self.wiring().metadata

    def topic_count(self, words: int) -> int:
        return super().topic_count(words) if self.wiring().theta else 0


@dataclass(frozen=True, kw_only=True)
class TopicrnnHyperparameters(MetrnnHyperparameters):
    name = "topicrnn"

    @classmethod
    def with_profile(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Table VI gives TopicRNN no β, which leaves the plain bound."""
        return super().with_profile({"beta": 1.0} | given)

    def wiring(self) -> Wiring:
        return Wiring("learned", metadata=False)


@dataclass(frozen=True, kw_only=True)
class CrnnHyperparameters(MetrnnHyperparameters):
    name = "crnn"
    unused = ("prefix_training", "start_iterations", "alpha", "beta")

    features: Literal["topics", "metadata", "both"] = _option(
        "both", "What it is given: ProdLDA's topics of the earlier words, the metadata, or both"
    )

    def wiring(self) -> Wiring:
        theta: Literal["prodlda"] | None = None if self.features == "metadata" else "prodlda"
        return Wiring(theta, metadata=self.features != "topics", into_cell=True)


@dataclass(frozen=True, kw_only=True)
class RnnHyperparameters(MetrnnHyperparameters):
    name = "rnn"
    unused = ("topics", "bag_weight", *CrnnHyperparameters.unused)

    bag_weight: float = 0.0

    def wiring(self) -> Wiring:
        return Wiring(None, metadata=False)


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

# The MeTRNN paper's Table VI, for 20NG.
_PAPER = {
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
    "alpha": 1.0,
    "beta": 0.01,
}
