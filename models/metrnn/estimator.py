"""Gives the network of `model.py` the operations that every model has (see `interface.py`)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from clintopics.models.analysis.ranking import phrase_weights_from_logits, word_weights_from_logits
from clintopics.models.devices import as_array, choose_device, on_device
from clintopics.models.hyperparameters import HYPERPARAMETERS, MetrnnHyperparameters
from clintopics.models.interface import (
    History,
    PhraseWeights,
    Runtime,
    Scored,
    VocabularyMap,
    read_description,
    write_description,
)
from clintopics.models.metrnn.batches import Step, Window, make_batches, make_windows
from clintopics.models.metrnn.distributed import join_group
from clintopics.models.metrnn.initialization import admit_new_theme, grown_network, new_network
from clintopics.models.metrnn.model import Network, Output, WordTables
from clintopics.models.metrnn.training import Trainer, train_epochs
from clintopics.models.notes import Ints, Mask, Notes, Phrase, Reals, starts_of

_SCORING_BATCH_SIZE = 32
# The most validation words that are read after each epoch, to choose the best.
_COLD_VALIDATION_WORDS = 100_000
_WARM_VALIDATION_WORDS = 20_000  # as those epochs are short
_WORDS_FOR_MEAN_THETA = 500_000
# A lone note is read in few, wide windows, because most of its time goes to starting operations.
_LONE_NOTE_WINDOW = 400


class Metrnn:
    """A trained MeTRNN, or one of its recurrent baselines: the hyperparameters say which."""

    protocol = "causal"  # each word is predicted from the words before it and the metadata

    def __init__(self, network: Network) -> None:
        self.network = network

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: MetrnnHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        """Trains a new model."""
        torch.set_num_threads(runtime.threads)
        train = _drop_unseen_metadata(train, hyperparameters)
        model = cls(new_network(train, hyperparameters, runtime))
        history = model._train(train, valid, runtime, to_learn=None)
        return model, history

    def refit(
        self,
        train: Notes,
        valid: Notes,
        hyperparameters: MetrnnHyperparameters,
        runtime: Runtime,
        vocabulary_map: VocabularyMap,
    ) -> tuple[Self, History]:
        """Trains a new model that starts from this one's weights."""
        torch.set_num_threads(runtime.threads)
        train = _drop_unseen_metadata(train, hyperparameters)
        network = grown_network(self.network, train, hyperparameters, runtime, vocabulary_map)
        model = type(self)(network)
        admit_new_theme(network, model.word_weights(), train, vocabulary_map.fresh)
        history = model._train(train, valid, runtime, vocabulary_map.notes_to_learn(train))
        return model, history

    @torch.no_grad()
    def log_probabilities(self, notes: Notes, *, mean_theta: bool = False) -> Scored:
        """Scores every word and each note's end token, with the softmax over all words.

        `mean_theta` fixes θ at the training notes' mean, which shows what inferring it is worth.
        """
        lengths = np.diff(notes.word_starts) + 1
        scores = np.empty(lengths.sum())
        theta = self.network.prevalence if mean_theta else None
        for window, step, tables, output in self._read(notes, theta):
            window_scores = self.network.log_probabilities(output, step, tables)
            scores[window.corpus_positions[window.mask]] = as_array(window_scores)
        end_token = notes.vocabulary_size
        words = np.insert(notes.words, notes.word_starts[1:], end_token)
        return Scored(words, scores, starts_of(lengths))

    @torch.no_grad()
    def next_words(self, note: Notes) -> Reals:
        """Returns the probability of each word to come next, and last of the end token."""
        window, _, tables, output = list(self._read(note))[-1]
        logits = tables.output @ output.features[0, -1] + tables.bias
        probabilities = as_array(logits.softmax(-1))
        attention = output.attention
        if attention is not None:
            probabilities *= as_array(attention.on_softmax[0, -1])
            recent_words = window.words[attention.words[0].cpu().numpy()]
            np.add.at(probabilities, recent_words, as_array(attention.on_words[0, -1]))
        return probabilities

    @torch.no_grad()
    def topic_proportions(self, notes: Notes) -> Reals:
        """Infers each note's θ from all its words and its metadata: [notes, K]."""
        recognition = self.network.recognition
        device = self.network.bias.device
        means = np.empty((len(notes), len(self.network.prevalence)))
        if recognition is None:
            return means
        for batch in self._batches(notes):
            window = next(make_windows(notes, batch, 1))  # any window has the whole notes' bags
            rows = recognition.words[on_device(window.words, device)]
            bags = on_device(window.bags, device)
            posterior = recognition.of_whole_notes(bags, rows, on_device(window.metadata, device))
            means[batch] = as_array(posterior.mean[:, 0])
        return as_array(torch.from_numpy(means).softmax(-1))

    def word_weights(self) -> Reals:
        """Returns the expected share of the corpus that each topic and word make up: [K, V]."""
        logits = self._log_lifts(self.network.topic_words)
        counts = self.network.word_counts[:-1].cpu().numpy()  # without the end token
        return word_weights_from_logits(logits, as_array(self.network.prevalence), counts)

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        """Returns the given phrases, and each topic's expected uses of them, by their words."""
        logits = self._log_lifts(self.network.topic_words)
        return phrases, phrase_weights_from_logits(
            logits, as_array(self.network.prevalence), phrases, counts
        )

    def metadata_weights(self) -> Reals | None:
        """Returns the log of the factor by which each column of x makes a word likelier: [M, V]."""
        if not self.network.wiring.metadata:
            return None
        return self._log_lifts(self.network.metadata_words)

    def save(self, folder: Path) -> None:
        """Writes the sizes and hyperparameters to model.json, and the weights beside it."""
        network = self.network
        words, metadata = network.metadata_words.shape
        description = {
            "model": network.hyper.name,
            "sizes": {"words": words, "metadata": metadata, "topics": len(network.prevalence)},
            "hyperparameters": network.hyper.values(),
        }
        write_description(folder, description)
        weights = {name: value.cpu().clone() for name, value in network.state_dict().items()}
        save_file(weights, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        """Reads a model that `save` wrote, onto the runtime's device."""
        torch.set_num_threads(runtime.threads)
        description = read_description(folder)
        hyperparameters = HYPERPARAMETERS[description["model"]](**description["hyperparameters"])
        assert isinstance(hyperparameters, MetrnnHyperparameters)
        sizes = description["sizes"]
        network = Network(sizes["words"], sizes["metadata"], sizes["topics"], hyperparameters)
        network.load_state_dict(load_file(folder / "weights.safetensors"))
        return cls(network.to(choose_device(runtime.device)))

    def _train(
        self, train: Notes, valid: Notes, runtime: Runtime, to_learn: Mask | None
    ) -> History:
        """Trains the network in place. `to_learn` is None unless this is a warm start."""
        most_words = _COLD_VALIDATION_WORDS if to_learn is None else _WARM_VALIDATION_WORDS
        judged = valid.sample(most_words)

        def valid_perplexity() -> float:
            return self.log_probabilities(judged).perplexity()

        group = runtime.group
        with join_group(group, runtime.device) as place:
            network = self.network.to(place.device)
            torch.manual_seed(runtime.seed)
            generator = np.random.default_rng(runtime.seed)
            trainer = Trainer(network, train, generator, group, to_learn, on_gpus=place.all_on_gpus)
            history = train_epochs(network, trainer, valid_perplexity, runtime)
        mean_theta = self.topic_proportions(train.sample(_WORDS_FOR_MEAN_THETA)).mean(axis=0)
        network.prevalence.copy_(torch.from_numpy(mean_theta))
        return history

    def _read(
        self, notes: Notes, theta: Tensor | None = None
    ) -> Iterator[tuple[Window, Step, WordTables, Output]]:
        """Runs the network over the notes, and yields each window with what was computed for it."""
        network = self.network.eval()
        device = network.bias.device
        notes = _drop_unseen_metadata(notes, network.hyper)
        width = _LONE_NOTE_WINDOW if len(notes) == 1 else network.hyper.window
        state = None
        for batch in self._batches(notes):
            windows = list(make_windows(notes, batch, width))
            tables = network.word_tables(on_device(windows[0].words, device))
            for window in windows:
                step = window.to_step(device)
                output = network(step, tables, state, theta=theta)
                state = output.state
                yield window, step, tables, output

    def _batches(self, notes: Notes) -> list[Ints]:
        every_note = np.arange(len(notes))
        window = self.network.hyper.window
        return make_batches(notes, every_note, batch_size=_SCORING_BATCH_SIZE, window=window)

    def _log_lifts(self, weights: Tensor) -> Reals:
        """Returns log(p(word | column) / p(word)) for each column of W_θw or W_mw: [columns, V].

        Adding a constant to a column changes no probability, and so does not change this either.
        The end token is left out.
        """
        log_normalisers = (weights.T + self.network.log_frequencies()).logsumexp(1, keepdim=True)
        return as_array((weights.T - log_normalisers)[:, :-1])


def _drop_unseen_metadata(notes: Notes, hyperparameters: MetrnnHyperparameters) -> Notes:
    """Returns the notes without their metadata if the model is one that does not use it."""
    if hyperparameters.sees_metadata():
        return notes
    return replace(notes, metadata=notes.metadata[:, :0])
