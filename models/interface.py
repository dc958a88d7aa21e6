"""The operations that every model offers, so that no stage asks which model it has."""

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

# Imported on demand: torch and numba each take seconds.
_CLASSES = {
    "tpm": "tpm.model.Tpm",
    "lda": "baselines.lda.Lda",
    "topmine": "baselines.topmine.Topmine",
    "tng": "baselines.tng.Tng",
    "prodlda": "baselines.prodlda.Prodlda",
} | dict.fromkeys(["metrnn", "rnn", "crnn", "topicrnn"], "metrnn.estimator.Metrnn")


class NewerFormatError(ValueError):
    """A saved model is of a later clintopics."""


def _no_report(share: float, remark: str) -> None:
    pass


@dataclass(frozen=True)
class Group:
    """The processes that train one model together."""

    rank: int = 0
    size: int = 1
    meeting: str = ""  # a torch.distributed address, such as file:///shared/folder/file


@dataclass(frozen=True)
class Runtime:
    seed: int = 0
    threads: int = 1
    device: str = "cpu"
    group: Group = field(default_factory=Group)
    report: Callable[[float, str], None] = _no_report  # the share done, and a remark
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def during(self, start: float, end: float) -> Self:
        """For a step that takes this stretch of the whole."""
        return replace(
            self, report=lambda done, text: self.report(start + done * (end - start), text)
        )


@dataclass(frozen=True)
class VocabularyMap:
    """How a corpus follows from the one that a model was trained on."""

    words: Ints  # [V]: each word's earlier id, or -1
    metadata: Ints  # [M]: each column's earlier place, or -1
    fresh: Mask  # [training notes]: those that are new or changed

    def unlearnt(self, train: Notes) -> Mask:
        """The fresh notes, and those with a word that was <unk> before."""
        return np.asarray(self.fresh | (train.bags() @ (self.words < 0) > 0))


@dataclass
class History:
    """What training measured."""

    device: str = "cpu"
    words_per_second: float = 0.0
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)

    def restore(self, curves: dict[str, list[list[Any]]]) -> None:
        """From JSON, which has no tuples."""
        self.curves = {name: [(p[0], p[1]) for p in points] for name, points in curves.items()}

    def add(self, step: int, **values: float) -> None:
        for name, value in values.items():
            if not np.isfinite(value):
                raise FloatingPointError(f"its {name} at step {step} is not finite")
            self.curves.setdefault(name, []).append((step, float(value)))


@dataclass(frozen=True)
class Scored:
    """The positions that a model's protocol scores, note after note."""

    words: Ids  # a language model's end token is the vocabulary's size
    log_probabilities: Reals
    note_starts: Ints

    def per_note(self, values: Reals) -> Reals:
        sizes = np.diff(self.note_starts)
        notes = np.repeat(np.arange(len(sizes)), sizes)
        return np.bincount(notes, values, minlength=len(sizes)).astype(np.float64)

    def perplexity(self) -> float:
        return float(np.exp(-self.log_probabilities.mean()))


PhraseWeights = tuple[Sequence[Phrase], Reals]  # and [K, phrases]: a topic's expected uses of each


class Model(Protocol):
    protocol: str  # perplexities compare only under one protocol

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: Any, runtime: Runtime
    ) -> tuple[Self, History]:
        """Raises FloatingPointError if training diverges."""

    def log_probabilities(self, notes: Notes) -> Scored: ...

    def topic_proportions(self, notes: Notes) -> Reals:
        """[notes, K], from the whole of each note. K is 0 in a model without topics."""

    def word_weights(self) -> Reals:
        """[K, V]: each topic's expected share of the words, those inside phrases included."""

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        """Given the corpus's phrases and their training counts. A model may have its own."""

    def metadata_weights(self) -> Reals | None:
        """[M, V]: the log-lift that each column of x gives a word; None if x is not used."""

    def save(self, folder: Path) -> None: ...

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self: ...


@runtime_checkable
class LanguageModel(Protocol):
    def next_words(self, note: Notes) -> Reals:
        """[V + 1]: the probability of each word, and last of the end, after one note's words."""


@runtime_checkable
class WarmModel(Protocol):
    def refit(
        self,
        train: Notes,
        valid: Notes,
        hyperparameters: Any,
        runtime: Runtime,
        carry: VocabularyMap,
    ) -> tuple[Model, History]:
        """A new model that starts from this one, with as many topics."""


def model_class(name: str) -> type[Model]:
    module, _, attribute = _CLASSES[name].rpartition(".")
    found: type[Model] = getattr(importlib.import_module(f"clintopics.models.{module}"), attribute)
    return found


def write_description(folder: Path, description: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    versioned = {"format_version": MODEL_FORMAT_VERSION, **description}
    (folder / "model.json").write_text(json.dumps(versioned, indent=1), encoding="utf-8")


def read_description(folder: Path) -> dict[str, Any]:
    description: dict[str, Any] = json.loads((folder / "model.json").read_bytes())
    if description["format_version"] > MODEL_FORMAT_VERSION:
        raise NewerFormatError(
            f"The model in {folder} has format version {description['format_version']}, and this "
            f"clintopics reads up to {MODEL_FORMAT_VERSION}. Upgrade clintopics."
        )
    return description
