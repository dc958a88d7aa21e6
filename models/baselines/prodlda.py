"""ProdLDA (Srivastava and Sutton 2017): a variational autoencoder whose topics multiply."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from clintopics.models.analysis.ranking import tilted_phrases, tilted_words
from clintopics.models.devices import as_array, choose_device
from clintopics.models.hyperparameters import ProdldaHyperparameters
from clintopics.models.interface import (
    History,
    PhraseWeights,
    Runtime,
    Scored,
    read_description,
    write_description,
)
from clintopics.models.metrnn.recognition import Gaussian, Prior, Recognition
from clintopics.models.metrnn.windows import on_device
from clintopics.models.notes import Ints, Notes, Phrase, Reals

_DROPOUT = 0.2
_NOTES_AT_ONCE = 256
_FEWEST_STEPS, _SMALLEST_BATCH = 20, 16  # a small corpus gets smaller batches, to be learnt too


class Autoencoder(nn.Module):
    word_counts: Tensor  # [V], in training
    prevalence: Tensor  # [K]

    def __init__(self, words: int, topics: int) -> None:
        super().__init__()
        self.recognition = Recognition(words + 1, 0, topics)  # a cRNN's has the end token too
        self.decoder = nn.Linear(topics, words)
        self.register_buffer("word_counts", torch.zeros(words, dtype=torch.int64))
        self.register_buffer("prevalence", torch.full((topics,), 1 / topics))

    def encode(self, bags: sparse.csr_array) -> tuple[Gaussian, Tensor, Tensor]:
        """The posterior [B, K]; the batch's U words; and their counts [B, U]."""
        words, device = np.unique(bags.indices).astype(np.int64), self.prevalence.device
        own, counts = on_device(words, device), on_device(bags[:, words].toarray(), device)
        posterior = self.recognition.whole(counts, self.recognition.words[own], counts[:, :0])
        return Gaussian(*(part[:, 0] for part in posterior)), own, counts


class Prodlda:
    protocol = "completion-of-words"

    def __init__(self, network: Autoencoder) -> None:
        self.network = network

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: ProdldaHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        history = History(device=str(choose_device(runtime.device)))

        def note(epoch: int, network: Autoencoder, loss: float) -> None:
            perplexity = cls(network).log_probabilities(valid).perplexity()
            history.add(epoch, train_loss=loss, valid_perplexity=perplexity)
            runtime.report(epoch / hyperparameters.epochs, f"epoch {epoch}")

        started = time.perf_counter()
        model = cls(train_autoencoder(train, hyperparameters, runtime, note))
        seconds = time.perf_counter() - started
        history.words_per_second = len(train.words) * hyperparameters.epochs / seconds
        model.network.prevalence.copy_(
            torch.from_numpy(model.topic_proportions(train).mean(axis=0))
        )
        return model, history

    @torch.no_grad()
    def log_probabilities(self, notes: Notes) -> Scored:
        """Document completion."""
        halves, firsts = notes.halved(), 2 * np.arange(len(notes))
        theta, rest = self.topic_proportions(halves.chosen(firsts)), halves.chosen(firsts + 1)
        owners = np.repeat(np.arange(len(rest)), np.diff(rest.word_starts))
        scores, decoder = np.empty(len(rest.words)), self.network.decoder
        for first in range(0, len(rest), _NOTES_AT_ONCE):
            some = torch.from_numpy(theta[first : first + _NOTES_AT_ONCE]).to(decoder.bias)
            places = slice(*rest.word_starts[[first, first + len(some)]])
            logs = as_array(decoder(some).log_softmax(-1))
            scores[places] = logs[owners[places] - first, rest.words[places]]
        return Scored(rest.words, scores, rest.word_starts)

    @torch.no_grad()
    def topic_proportions(self, notes: Notes) -> Reals:
        bags, theta = notes.bags(), np.empty((len(notes), len(self.network.prevalence)))
        for first in range(0, len(notes), _NOTES_AT_ONCE):
            some = slice(first, first + _NOTES_AT_ONCE)
            theta[some] = as_array(self.network.encode(bags[some])[0].mean.double().softmax(-1))
        return theta

    def word_weights(self) -> Reals:
        return tilted_words(*self._topics(), self.network.word_counts.cpu().numpy())

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        return phrases, tilted_phrases(*self._topics(), phrases, counts)

    def metadata_weights(self) -> None:
        return None

    def save(self, folder: Path) -> None:
        words, topics = self.network.decoder.weight.shape
        write_description(folder, {"model": "prodlda", "sizes": {"words": words, "topics": topics}})
        weights = {name: value.cpu() for name, value in self.network.state_dict().items()}
        save_file(weights, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        torch.set_num_threads(runtime.threads)
        network = Autoencoder(**read_description(folder)["sizes"])
        network.load_state_dict(load_file(folder / "weights.safetensors"))
        return cls(network.to(choose_device(runtime.device)))

    def _topics(self) -> tuple[Reals, Reals]:
        """Their logits and prevalence."""
        return as_array(self.network.decoder.weight.T), as_array(self.network.prevalence)


def train_autoencoder(
    train: Notes,
    hyper: ProdldaHyperparameters,
    runtime: Runtime,
    after_epoch: Callable[[int, Autoencoder, float], None],
) -> Autoencoder:
    """Batch norms of the mean and the logits keep the topics from collapsing into one. They are
    linear once trained, so the network returned has them folded into its layers."""
    torch.set_num_threads(runtime.threads)
    torch.manual_seed(runtime.seed)
    generator, device = (
        np.random.default_rng(runtime.seed),
        choose_device(runtime.device, runtime.group.rank),
    )
    words, topics = train.vocabulary_size, hyper.topic_count(len(train.words))
    network, folded = (Autoencoder(words, topics).to(device) for _ in range(2))
    network.word_counts.copy_(torch.from_numpy(train.word_counts()))
    means, logits = nn.BatchNorm1d(topics, affine=False), nn.BatchNorm1d(words)
    logits.bias.data.copy_(torch.from_numpy(train.word_counts() + 1).log())
    trained = nn.ModuleList([network, means, logits]).to(device)
    prior = (
        Prior(0, topics, hyper.alpha)
        .requires_grad_(False)
        .to(device)(torch.zeros(1, 0, device=device))
    )
    optimizer = torch.optim.Adam(trained.parameters(), hyper.learning_rate, fused=True)
    bags, size = (
        train.bags(),
        min(hyper.batch_size, max(_SMALLEST_BATCH, len(train) // _FEWEST_STEPS)),
    )
    for epoch in range(hyper.epochs):
        optimizer.param_groups[0]["lr"] = hyper.learning_rate * (1 - epoch / hyper.epochs)
        total = torch.zeros((), device=device)
        order = np.resize(generator.permutation(len(train)), max(2, len(train)))
        for batch in np.array_split(order, max(1, len(order) // size)):
            posterior, own, counts = network.encode(bags[batch])
            posterior = posterior._replace(mean=means(posterior.mean))
            theta = functional.dropout(posterior.theta(sample=True), _DROPOUT)
            logs = logits(network.decoder(theta)).log_softmax(-1).index_select(1, own)
            loss = posterior.divergence(prior).sum() - (logs * counts).sum()
            optimizer.zero_grad()
            (loss / len(batch)).backward()
            optimizer.step()
            total += loss.detach()
        folded.load_state_dict(network.state_dict())
        _fold(means, folded.recognition.layers[-1])
        _fold(logits, folded.decoder)
        after_epoch(epoch + 1, folded, float(total) / len(train.words))
    return folded


@torch.no_grad()
def _fold(norm: nn.BatchNorm1d, layer: nn.Module) -> None:
    """Into the layer's first outputs."""
    assert isinstance(layer, nn.Linear)
    assert norm.running_mean is not None
    assert norm.running_var is not None
    scale, shift = (norm.weight, norm.bias) if norm.affine else (1, 0)
    factor, outputs = scale / (norm.running_var + norm.eps).sqrt(), slice(norm.num_features)
    layer.weight[outputs] *= factor[:, None]
    layer.bias[outputs] = (layer.bias[outputs] - norm.running_mean) * factor + shift
