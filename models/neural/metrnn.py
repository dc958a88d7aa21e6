"""MeTRNN: a recurrent language model whose output is biased by topics and metadata.

Qin et al., "Supervised Topic Compositional Neural Language Model for Clinical Narrative
Understanding", IEEE BigData 2019.
"""

import copy
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from clintopics.models.gibbs.lda import WordLda
from clintopics.models.hyperparameters import MetrnnHyperparameters
from clintopics.models.interface import (
    History,
    Runtime,
    Scored,
    read_description,
    write_description,
)
from clintopics.models.neural.devices import choose_device
from clintopics.models.neural.network import Network
from clintopics.models.neural.training import Trainer
from clintopics.models.neural.windows import bags, windows
from clintopics.models.notes import Ints, Notes, Phrase, Reals, starts_of
from clintopics.models.ranking import tilted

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
        torch.manual_seed(runtime.seed)
        device = choose_device(runtime.device)
        topics = hyperparameters.topic_count(len(train.words))
        network = Network(
            train.vocabulary_size + 1, train.metadata.shape[1], topics, hyperparameters
        )
        network.word_counts.copy_(torch.from_numpy(np.append(train.word_counts(), len(train))))
        network.bias.data.copy_(network.log_frequencies())
        generator = np.random.default_rng(runtime.seed)
        if hyperparameters.start_iterations:
            # From random weights, a few topics take all the notes and the rest never recover.
            lda = WordLda(train, topics, generator)
            for _ in range(hyperparameters.start_iterations):
                lda.sweep()
                runtime.report(0, "starting from word LDA")
            network.start_from(torch.from_numpy(np.pad(lda.word_topic, ((0, 1), (0, 0)))))
        model = cls(network.to(device))
        trainer = Trainer(network, train, generator)

        history = History(device=str(device))
        best, best_epoch, best_weights, seconds = np.inf, 0, {}, 0.0
        for epoch in range(1, hyperparameters.epochs + 1):
            remark = f"epoch {epoch}" + (f", perplexity {best:.1f}" if best_epoch else "")
            started = time.perf_counter()
            losses = trainer.epoch(runtime.report, remark)
            seconds += time.perf_counter() - started
            perplexity = model.log_probabilities(valid).perplexity()
            history.add(epoch, valid_perplexity=perplexity, **losses)
            if perplexity < best:
                best, best_epoch = perplexity, epoch
                best_weights = copy.deepcopy(network.state_dict())
            elif epoch - best_epoch >= hyperparameters.patience:
                break
        history.words_per_second = len(train.words) * epoch / seconds
        network.load_state_dict(best_weights)
        network.prevalence.copy_(torch.from_numpy(model.topic_proportions(train).mean(axis=0)))
        return model, history

    @torch.no_grad()
    def log_probabilities(self, notes: Notes, *, mean_theta: bool = False) -> Scored:
        """Each word's from the words before it and x. `mean_theta` fixes θ at the corpus's mean."""
        network = self.network.eval()
        sizes = np.diff(notes.word_starts) + 1
        scores, memory = np.empty(sizes.sum()), None
        longest_first = np.argsort(-sizes, kind="stable")
        length, device = network.hyper.window, network.bias.device
        for window in windows(
            notes, longest_first, lanes=_SCORING_LANES, length=length, device=device
        ):
            reading = network(window, memory, theta=network.prevalence if mean_theta else None)
            scores[window.slots], memory = _array(reading.log_probabilities), reading.memory
        words = np.insert(notes.words, notes.word_starts[1:], notes.vocabulary_size)
        return Scored(words, scores, starts_of(sizes))

    @torch.no_grad()
    def topic_proportions(self, notes: Notes) -> Reals:
        network = self.network.eval()
        device = network.bias.device
        logits = np.empty((len(notes), len(network.prevalence)))
        for first in range(0, len(notes), _SCORING_LANES):
            some = np.arange(first, min(first + _SCORING_LANES, len(notes)))
            metadata = torch.from_numpy(notes.metadata[some].toarray()).to(device)
            posterior = network.recognition.whole(bags(notes, some, device), metadata)
            logits[some] = _array(posterior.mean[:, 0])
        return _array(torch.from_numpy(logits).softmax(-1))

    def word_weights(self) -> Reals:
        counts = self.network.word_counts[:-1].cpu().numpy()
        return tilted(self._topic_logits(), _array(self.network.prevalence), counts)

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> Reals:
        """The network knows only words, so a phrase takes the mean of its words' weights."""
        logits = self._topic_logits()
        means = np.array([logits[:, list(phrase)].mean(axis=1) for phrase in phrases])
        return tilted(means.reshape(-1, len(logits)).T, _array(self.network.prevalence), counts)

    def metadata_weights(self) -> Reals:
        return _array(self.network.metadata_words[:-1].T)

    def save(self, folder: Path) -> None:
        network = self.network
        (words, metadata), topics = network.metadata_words.shape, len(network.prevalence)
        sizes = {"words": words, "metadata": metadata, "topics": topics}
        write_description(
            folder, {"model": "metrnn", "sizes": sizes, "hyperparameters": asdict(network.hyper)}
        )
        weights = {name: value.cpu().clone() for name, value in network.state_dict().items()}
        save_file(weights, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        torch.set_num_threads(runtime.threads)
        description = read_description(folder)
        hyperparameters = MetrnnHyperparameters(**description["hyperparameters"])
        network = Network(**description["sizes"], hyper=hyperparameters)
        network.load_state_dict(load_file(folder / "weights.safetensors"))
        return cls(network.to(choose_device(runtime.device)))

    def _topic_logits(self) -> Reals:
        return _array(self.network.topic_words[:-1].T)


def _array(values: Tensor) -> Reals:
    return values.detach().cpu().double().numpy()
