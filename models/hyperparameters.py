"""Each model's hyperparameters. The settings tree reads their bounds and descriptions."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal


def _option(default: Any, description: str, **bounds: float) -> Any:
    return field(default=default, metadata={"description": description, **bounds})


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    topics: int | None = _option(None, "Number of topics; by default suits the corpus's size", ge=1)

    def topic_count(self, words: int) -> int:
        """The number of topics for this many training words: 50 for about half a million."""
        return self.topics or min(100, max(2, 5 * round(math.sqrt(words) / 70)))


@dataclass(frozen=True, kw_only=True)
class TpmHyperparameters(Hyperparameters):
    iterations: int = _option(1000, "Most sweeps; fewer once the likelihood levels off", ge=1)
    start_iterations: int = _option(300, "Sweeps of the word LDA that TPM starts from", ge=0)
    backend: Literal["auto", "numba", "torch"] = _option(
        "auto", "The sampler; auto is torch where `device` gives it a GPU, else numba"
    )
    tolerance: float = _option(
        0.001, "Stop when 50 sweeps gain less log-likelihood a word than this; 0 never stops", ge=0
    )


@dataclass(frozen=True, kw_only=True)
class MetrnnHyperparameters(Hyperparameters):
    profile: Literal["default", "paper"] = _option(
        "default", "Which defaults the other metrnn settings take"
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
    weight_decay: float = _option(0.05, "Shrinks the weights at each step", ge=0)
    dropout: float = _option(0.3, "Dropout before and after the cell", ge=0, lt=1)
    tied: bool = _option(True, "Input and output share their word embeddings")
    pointer: int = _option(150, "How many earlier words the model may copy from; 0 is off", ge=0)
    prefix_training: bool = _option(True, "Train on θ of the earlier words, not the whole note")
    bag_weight: float = _option(
        1.0, "Weight of a bag-of-words loss that keeps topics readable; 0 is off", ge=0
    )
    start_iterations: int = _option(200, "Sweeps of the word LDA that the topics start from", ge=0)
    samples: int = _option(512, "Words drawn for the softmax in training; 0 uses them all", ge=0)
    processes: int = _option(1, "Processes that train it together: GPUs, or Dask workers", ge=1)
    alpha: float = _option(1.0, "The Dirichlet prior of θ", gt=0)
    beta: float = _option(1.0, "Final weight of the KL term", ge=0)


METRNN_PROFILES: dict[str, dict[str, Any]] = {
    "default": {},
    # The paper's Table VI, for 20NG.
    "paper": {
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
    },
}
