"""The operations that every model offers, so that no stage needs to know which model it has.

A new model is a class with the methods of `Model`. It is registered in `_CLASSES` below, its
hyperparameters in `hyperparameters.py`, and its name in the settings.

In shapes, V is the size of the vocabulary, K the number of topics, and M the number of columns
of the metadata vector x.
"""

import importlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from clintopics.models.checkpoints import Checkpoint
from clintopics.models.notes import Ids, Ints, Mask, Notes, Phrase, Reals

MODEL_FORMAT_VERSION = 1

# Each model's class, as a path under clintopics.models. A class is imported only when it is
# needed, because importing torch or numba takes seconds.
_CLASSES = {
    "tpm": "tpm.model.Tpm",
    "lda": "baselines.lda.Lda",
    "topmine": "baselines.topmine.Topmine",
    "tng": "baselines.tng.Tng",
    "prodlda": "baselines.prodlda.Prodlda",
    "metrnn": "metrnn.estimator.Metrnn",
    "rnn": "metrnn.estimator.Metrnn",
    "crnn": "metrnn.estimator.Metrnn",
    "topicrnn": "metrnn.estimator.Metrnn",
}


class NewerFormatError(ValueError):
    """Raised for a model that was saved by a later version of clintopics."""


# By name, such as "valid_perplexity": the points, each a sweep or an epoch and its value.
Curves = dict[str, list[tuple[int, float]]]


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Group:
    """The processes that train one model together, and this process's place among them."""

    rank: int = 0  # of this process, counted from 0
    size: int = 1  # the number of processes
    meeting: str = ""  # a torch.distributed address, such as file:///shared/folder/file


@dataclass(frozen=True)
class Runtime:
    """Where and how a model runs: everything it needs besides notes and hyperparameters."""

    seed: int = 0
    threads: int = 1
    device: str = "cpu"  # auto, cpu, cuda or cuda:N
    group: Group = field(default_factory=Group)
    # Called during training with the share done, from 0 to 1, and a remark such as "epoch 2".
    progress: Callable[[float, str], None] = _ignore
    # Called with all of the model's curves so far, whenever they have grown.
    show_curves: Callable[[Curves], None] = _ignore
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def during(self, start: float, end: float) -> Self:
        """Returns a runtime for one part of training, whose progress runs from `start` to `end`.

        For example, when the part given `during(0.5, 1)` is half done, the whole is at 0.75.
        """

        def scaled(share: float, remark: str) -> None:
            self.progress(start + share * (end - start), remark)

        return replace(self, progress=scaled)


@dataclass(frozen=True)
class VocabularyMap:
    """Maps a corpus to the earlier corpus that a model was trained on, for a warm start."""

    words: Ints  # [V]: each word's earlier id, or -1 for a new word
    metadata: Ints  # [M]: each column's earlier index, or -1 for a new column
    fresh: Mask  # [training notes]: the notes that are new or changed

    def notes_to_learn(self, train: Notes) -> Mask:
        """Marks the fresh notes, and the old notes with a word that was <unk> before."""
        is_new_word = self.words < 0
        has_new_word = train.bags() @ is_new_word > 0
        return np.asarray(self.fresh | has_new_word)


@dataclass
class History:
    """What training measured: its device, its speed, and curves such as the loss by epoch."""

    device: str = "cpu"
    words_per_second: float = 0.0
    curves: Curves = field(default_factory=dict)

    def restore(self, curves: dict[str, list[list[Any]]]) -> None:
        """Replaces the curves with ones that were read from JSON, where each point is a list."""
        self.curves = {}
        for name, points in curves.items():
            self.curves[name] = [(step, value) for step, value in points]

    def add(self, step: int, **values: float) -> None:
        """Adds a point to each named curve. Raises FloatingPointError if one is not finite."""
        for name, value in values.items():
            if not np.isfinite(value):
                raise FloatingPointError(f"its {name} at step {step} is not finite")
            self.curves.setdefault(name, []).append((step, float(value)))


@dataclass(frozen=True)
class Scored:
    """The words that a model scored and their log-probabilities, note after note.

    Which words are scored depends on the model's protocol. A topic model scores the second half
    of each note. A language model scores every word and then an end token, whose id is V.
    """

    words: Ids  # [scored words]
    log_probabilities: Reals  # [scored words]
    note_starts: Ints  # [notes + 1]: where each note starts in those two, and then their length

    def per_note(self, values: Reals) -> Reals:
        """Sums `values`, of which there is one for each scored word, within each note."""
        lengths = np.diff(self.note_starts)
        note_of_word = np.repeat(np.arange(len(lengths)), lengths)
        return np.bincount(note_of_word, values, minlength=len(lengths)).astype(np.float64)

    def perplexity(self) -> float:
        """Returns the exponential of the mean negative log-probability of the scored words."""
        return float(np.exp(-self.log_probabilities.mean()))


# Phrases, and each topic's expected number of uses of each: [K, phrases].
PhraseWeights = tuple[Sequence[Phrase], Reals]


class Model(Protocol):
    """A trained model, which is made by `fit` or `load`."""

    # Names the way in which held-out words are scored, such as "causal". Two perplexities can be
    # compared only if their protocols are the same.
    protocol: str

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: Any, runtime: Runtime
    ) -> tuple[Self, History]:
        """Trains a new model. Raises FloatingPointError if training diverges."""

    def log_probabilities(self, notes: Notes) -> Scored:
        """Scores the notes' words under the model's protocol."""

    def topic_proportions(self, notes: Notes) -> Reals:
        """Infers each note's topic proportions from all its words: [notes, K].

        K is 0 in a model without topics.
        """

    def word_weights(self) -> Reals:
        """Returns the expected share of the corpus that each topic and word make up: [K, V].

        Words inside phrases are included.
        """

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        """Returns phrases, and how often each topic is expected to use each of them.

        It is given the corpus's phrases and their counts in the training notes. A model that finds
        phrases of its own returns those instead.
        """

    def metadata_weights(self) -> Reals | None:
        """Returns the log of the factor by which each column of x makes a word likelier: [M, V].

        A model that does not use the metadata returns None.
        """

    def save(self, folder: Path) -> None:
        """Writes model.json, by `write_description`, and weights.safetensors into the folder."""

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        """Reads a model that `save` wrote."""


@runtime_checkable
class LanguageModel(Protocol):
    """A model that can also predict how a note goes on."""

    def next_words(self, note: Notes) -> Reals:
        """Returns the probability of each word to come next, and last of the end token: [V + 1]."""


@runtime_checkable
class WarmModel(Protocol):
    """A model that can also be the starting point of later training, which is a warm start."""

    def refit(
        self,
        train: Notes,
        valid: Notes,
        hyperparameters: Any,
        runtime: Runtime,
        vocabulary_map: VocabularyMap,
    ) -> tuple[Model, History]:
        """Trains a new model that starts from this one and has the same number of topics."""


@runtime_checkable
class SeededModel(Protocol):
    """A model that can also have topics that users define."""

    @property
    def seeded(self) -> dict[str, int]:
        """The number of each such topic, by its name."""


def model_class(name: str) -> type[Model]:
    """Imports and returns the class of the model with this name, such as "tpm"."""
    module_name, _, class_name = _CLASSES[name].rpartition(".")
    module = importlib.import_module(f"clintopics.models.{module_name}")
    found: type[Model] = getattr(module, class_name)
    return found


def write_description(folder: Path, description: dict[str, Any]) -> None:
    """Creates the folder and writes the description, with the format's version, to model.json."""
    folder.mkdir(parents=True, exist_ok=True)
    versioned = {"format_version": MODEL_FORMAT_VERSION, **description}
    (folder / "model.json").write_text(json.dumps(versioned, indent=1), encoding="utf-8")


def read_description(folder: Path) -> dict[str, Any]:
    """Reads model.json. Raises NewerFormatError if its format is too new for this version."""
    description: dict[str, Any] = json.loads((folder / "model.json").read_bytes())
    if description["format_version"] > MODEL_FORMAT_VERSION:
        raise NewerFormatError(
            f"The model in {folder} has format version {description['format_version']}, and this "
            f"clintopics reads up to {MODEL_FORMAT_VERSION}. Upgrade clintopics."
        )
    return description
