"""MeTRNN: a recurrent language model whose output is biased by topics and metadata.

Qin et al., "Supervised Topic Compositional Neural Language Model for Clinical Narrative
Understanding", IEEE BigData 2019. Its baselines are the same class, wired otherwise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from clintopics.models.analysis.ranking import tilted_phrases, tilted_words
from clintopics.models.devices import as_array, choose_device
from clintopics.models.hyperparameters import (
    HYPERPARAMETERS,
    MetrnnHyperparameters,
)
from clintopics.models.interface import (
    History,
    PhraseWeights,
    Runtime,
    Scored,
    VocabularyMap,
    read_description,
    write_description,
)
from clintopics.models.metrnn.distributed import joined
from clintopics.models.metrnn.epochs import train_epochs
from clintopics.models.metrnn.initialization import grown_network, new_network, seat_newcomer
from clintopics.models.metrnn.model import Network, Reading
from clintopics.models.metrnn.steps import Step, Tables, step_of
from clintopics.models.metrnn.training import Trainer
from clintopics.models.metrnn.windows import Window, batches, on_device, windows
from clintopics.models.notes import Ints, Mask, Notes, Phrase, Reals, starts_of

_SCORING_LANES = 32


class Metrnn:
    protocol = "causal"

    def __init__(self, network: Network) -> None:
        self.network = network

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: MetrnnHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        torch.set_num_threads(runtime.threads)
        train = _as_seen(train, hyperparameters)
        model = cls(new_network(train, hyperparameters, runtime))
        return model, model._train(train, valid, runtime, None)

    def refit(
        self,
        train: Notes,
        valid: Notes,
        hyperparameters: MetrnnHyperparameters,
        runtime: Runtime,
        carry: VocabularyMap,
    ) -> tuple[Self, History]:
        torch.set_num_threads(runtime.threads)
        train = _as_seen(train, hyperparameters)
        model = type(self)(grown_network(self.network, train, hyperparameters, runtime, carry))
        seat_newcomer(model.network, model.word_weights(), train, carry.fresh)
        return model, model._train(train, valid, runtime, carry.notes_to_learn(train))

    def _train(self, train: Notes, valid: Notes, runtime: Runtime, fresh: Mask | None) -> History:
        group = runtime.group
        network = self.network.to(choose_device(runtime.device, group.rank))
        own_gpus = runtime.device in ("auto", "cuda") and group.size <= torch.cuda.device_count()
        with joined(group, network.bias.device, own_gpus=own_gpus):
            torch.manual_seed(runtime.seed)
            trainer = Trainer(network, train, np.random.default_rng(runtime.seed), group, fresh)
            history = train_epochs(
                network, trainer, lambda: self.log_probabilities(valid).perplexity(), runtime
            )
        network.prevalence.copy_(torch.from_numpy(self.topic_proportions(train).mean(axis=0)))
        return history

    @torch.no_grad()
    def log_probabilities(self, notes: Notes, *, mean_theta: bool = False) -> Scored:
        """Each word's from the words before it and x. `mean_theta` fixes θ at the corpus's mean."""
        sizes = np.diff(notes.word_starts) + 1
        scores = np.empty(sizes.sum())
        theta = self.network.prevalence if mean_theta else None
        for window, reading, step, tables in self._read(notes, theta):
            found = self.network.log_probabilities(reading, step, tables)
            scores[window.slots[window.real]] = as_array(found)
        words = np.insert(notes.words, notes.word_starts[1:], notes.vocabulary_size)
        return Scored(words, scores, starts_of(sizes))

    @torch.no_grad()
    def next_words(self, note: Notes) -> Reals:
        *_, (window, reading, _, tables) = self._read(note, None)
        chances = as_array((tables.output @ reading.features[0, -1] + tables.bias).softmax(-1))
        if reading.attention is not None:
            attention = as_array(reading.attention[0, -1])
            chances *= attention[-1]
            np.add.at(chances, window.words[reading.copied[0].cpu().numpy()], attention[:-1])
        return chances

    @torch.no_grad()
    def topic_proportions(self, notes: Notes) -> Reals:
        recognition, device = self.network.eval().recognition, self.network.bias.device
        logits = np.empty((len(notes), len(self.network.prevalence)))
        if recognition is None:
            return logits
        for batch in self._batches(notes):
            window = next(windows(notes, batch, 1))
            words, bags, x = (
                on_device(a, device) for a in (window.words, window.bags, window.metadata)
            )
            logits[batch] = as_array(
                recognition.whole(bags, recognition.words[words], x).mean[:, 0]
            )
        return as_array(torch.from_numpy(logits).softmax(-1))

    def _read(
        self, notes: Notes, theta: Tensor | None
    ) -> Iterator[tuple[Window, Reading, Step, Tables]]:
        network, notes = self.network.eval(), _as_seen(notes, self.network.hyper)
        device, memory = network.bias.device, None
        whole = network.tables(network.word_counts[:0])
        for batch in self._batches(notes):
            for window in windows(notes, batch, network.hyper.window):
                rows = network.recognition_rows(on_device(window.words, device))
                step, tables = step_of(window, None, device), whole._replace(recognition=rows)
                reading = network(step, tables, memory, theta=theta)
                memory = reading.memory
                yield window, reading, step, tables

    def _batches(self, notes: Notes) -> list[Ints]:
        order, length = np.arange(len(notes)), self.network.hyper.window
        return batches(notes, order, lanes=_SCORING_LANES, length=length)

    def word_weights(self) -> Reals:
        return tilted_words(*self._topics(), self.network.word_counts[:-1].cpu().numpy())

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        return phrases, tilted_phrases(*self._topics(), phrases, counts)

    def metadata_weights(self) -> Reals | None:
        network = self.network
        return self._log_lifts(network.metadata_words) if network.wiring.metadata else None

    def save(self, folder: Path) -> None:
        network = self.network
        (words, metadata), topics = network.metadata_words.shape, len(network.prevalence)
        sizes = {"words": words, "metadata": metadata, "topics": topics}
        name, values = network.hyper.name, network.hyper.values()
        write_description(folder, {"model": name, "sizes": sizes, "hyperparameters": values})
        weights = {name: value.cpu().clone() for name, value in network.state_dict().items()}
        save_file(weights, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        torch.set_num_threads(runtime.threads)
        description = read_description(folder)
        hyperparameters = HYPERPARAMETERS[description["model"]](**description["hyperparameters"])
        assert isinstance(hyperparameters, MetrnnHyperparameters)
        network = Network(**description["sizes"], hyper=hyperparameters)
        network.load_state_dict(load_file(folder / "weights.safetensors"))
        return cls(network.to(choose_device(runtime.device)))

    def _topics(self) -> tuple[Reals, Reals]:
        """Their logits and prevalence."""
        return self._log_lifts(self.network.topic_words), as_array(self.network.prevalence)

    def _log_lifts(self, weights: Tensor) -> Reals:
        """A constant added to all words' weights changes no probability, so it is taken out."""
        shifts = (weights.T + self.network.log_frequencies()).logsumexp(1, keepdim=True)
        return as_array((weights.T - shifts)[:, :-1])


def _as_seen(notes: Notes, hyperparameters: MetrnnHyperparameters) -> Notes:
    unseen = not hyperparameters.sees_metadata()
    return replace(notes, metadata=notes.metadata[:, :0]) if unseen else notes
