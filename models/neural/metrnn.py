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

from clintopics.models.gibbs.lda import word_lda
from clintopics.models.gibbs.sampler import sampling_device
from clintopics.models.hyperparameters import MetrnnHyperparameters
from clintopics.models.interface import (
    History,
    Runtime,
    Scored,
    read_description,
    write_description,
)
from clintopics.models.neural.devices import choose_device
from clintopics.models.neural.group import follow_first, joined
from clintopics.models.neural.network import Network
from clintopics.models.neural.steps import step_of
from clintopics.models.neural.training import Trainer
from clintopics.models.neural.windows import batches, on_device, windows
from clintopics.models.notes import Ints, Notes, Phrase, Reals, starts_of
from clintopics.models.ranking import tilted

_SCORING_LANES = 32
_FEWEST_USES = 1  # expected in a topic, for a word to belong to it


class Metrnn:
    protocol = "causal"

    def __init__(self, network: Network) -> None:
        self.network = network

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: MetrnnHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        torch.set_num_threads(runtime.threads)
        device = choose_device(runtime.device, runtime.group.rank)
        network = new_network(train, hyperparameters, runtime).to(device)
        model = cls(network)
        own_gpus = (
            runtime.device in ("auto", "cuda") and runtime.group.size <= torch.cuda.device_count()
        )
        with joined(runtime.group, device, own_gpus=own_gpus):
            follow_first([parameter.data for parameter in network.parameters()], runtime.group)
            torch.manual_seed(runtime.seed + runtime.group.rank)
            history = model._train(train, valid, runtime)
        network.prevalence.copy_(torch.from_numpy(model.topic_proportions(train).mean(axis=0)))
        return model, history

    def _train(self, train: Notes, valid: Notes, runtime: Runtime) -> History:
        network, device = self.network, self.network.bias.device
        trainer = Trainer(network, train, np.random.default_rng(runtime.seed), runtime.group)
        history = History(device=str(device))
        best, best_epoch, best_weights, seconds = np.inf, 0, {}, 0.0
        for epoch in range(1, network.hyper.epochs + 1):
            remark = f"epoch {epoch}" + (f", perplexity {best:.1f}" if best_epoch else "")
            started = time.perf_counter()
            losses = _epoch_that_fits(trainer, epoch, runtime, remark)
            seconds += time.perf_counter() - started
            agreed = torch.tensor(
                self.log_probabilities(valid).perplexity(), dtype=torch.float64, device=device
            )
            follow_first([agreed], runtime.group)  # so that all stop together
            history.add(epoch, valid_perplexity=float(agreed), **losses)
            if agreed < best:
                best, best_epoch = float(agreed), epoch
                best_weights = copy.deepcopy(network.state_dict())
            elif epoch - best_epoch >= network.hyper.patience:
                break
        history.words_per_second = len(train.words) * epoch / seconds
        network.load_state_dict(best_weights)
        return history

    @torch.no_grad()
    def log_probabilities(self, notes: Notes, *, mean_theta: bool = False) -> Scored:
        """Each word's from the words before it and x. `mean_theta` fixes θ at the corpus's mean."""
        network = self.network.eval()
        device, tables = network.bias.device, network.tables()
        sizes = np.diff(notes.word_starts) + 1
        scores, memory = np.empty(sizes.sum()), None
        theta = network.prevalence if mean_theta else None
        for batch in self._batches(notes):
            for window in windows(notes, batch, network.hyper.window):
                own = tables.narrowed(on_device(window.words, device))
                reading = network(step_of(window, None, device), own, memory, theta=theta)
                scores[window.slots[window.real]] = _array(reading.log_probabilities)
                memory = reading.memory
        words = np.insert(notes.words, notes.word_starts[1:], notes.vocabulary_size)
        return Scored(words, scores, starts_of(sizes))

    @torch.no_grad()
    def topic_proportions(self, notes: Notes) -> Reals:
        recognition, device = self.network.eval().recognition, self.network.bias.device
        logits = np.empty((len(notes), len(self.network.prevalence)))
        for batch in self._batches(notes):
            window = next(windows(notes, batch, 1))
            words, bags, x = (
                on_device(a, device) for a in (window.words, window.bags, window.metadata)
            )
            logits[batch] = _array(recognition.whole(bags, recognition.words[words], x).mean[:, 0])
        return _array(torch.from_numpy(logits).softmax(-1))

    def _batches(self, notes: Notes) -> list[Ints]:
        order, length = np.arange(len(notes)), self.network.hyper.window
        return batches(notes, order, lanes=_SCORING_LANES, length=length)

    def word_weights(self) -> Reals:
        counts = self.network.word_counts[:-1].cpu().numpy()
        weights = tilted(self._topic_logits(), _array(self.network.prevalence), counts)
        return np.where(weights * counts.sum() >= _FEWEST_USES, weights, 0)

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> Reals:
        """The network knows only words, so a phrase takes the mean of its words' weights."""
        logits = self._topic_logits()
        means = np.array([logits[:, list(phrase)].mean(axis=1) for phrase in phrases])
        return tilted(means.reshape(-1, len(logits)).T, _array(self.network.prevalence), counts)

    def metadata_weights(self) -> Reals:
        return self._log_lifts(self.network.metadata_words)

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
        return self._log_lifts(self.network.topic_words)

    def _log_lifts(self, weights: Tensor) -> Reals:
        """A constant added to all words' weights changes no probability, so it is taken out."""
        shifts = (weights.T + self.network.log_frequencies()).logsumexp(1, keepdim=True)
        return _array((weights.T - shifts)[:, :-1])


def new_network(train: Notes, hyperparameters: MetrnnHyperparameters, runtime: Runtime) -> Network:
    torch.manual_seed(runtime.seed)
    topics = hyperparameters.topic_count(len(train.words))
    network = Network(train.vocabulary_size + 1, train.metadata.shape[1], topics, hyperparameters)
    network.word_counts.copy_(torch.from_numpy(np.append(train.word_counts(), len(train))))
    network.bias.data.copy_(network.log_frequencies())
    if hyperparameters.start_iterations:
        # From random weights, a few topics take all the notes and the rest never recover.
        counts = word_lda(
            train,
            topics,
            hyperparameters.start_iterations,
            np.random.default_rng(runtime.seed),
            threads=runtime.threads,
            device=sampling_device("auto", runtime.device, len(train.words)),
            report=lambda _: runtime.report(0, "starting from word LDA"),
        ).counts()
        word_topics = np.zeros((train.vocabulary_size + 1, topics), np.float32)
        word_topics[counts.node, counts.topic] = counts.customers
        network.start_from(torch.from_numpy(word_topics))
    return network


def _epoch_that_fits(
    trainer: Trainer, epoch: int, runtime: Runtime, remark: str
) -> dict[str, float]:
    """Starts the epoch again with half the batch when the GPU's memory runs out."""
    while True:
        try:
            return trainer.epoch(epoch, runtime.report, remark)
        except torch.OutOfMemoryError:
            if trainer.lanes == 1 or runtime.group.size > 1:  # the others would wait for ever
                raise MemoryError from None
        trainer.lanes //= 2
        torch.cuda.empty_cache()


def _array(values: Tensor) -> Reals:
    return values.detach().cpu().double().numpy()
