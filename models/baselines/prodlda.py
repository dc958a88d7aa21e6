"""ProdLDA: a variational autoencoder of bags of words, whose topics multiply and do not mix.

Srivastava and Sutton, "Autoencoding Variational Inference for Topic Models", ICLR 2017.

    θ ~ a logistic normal approximation of Dirichlet(α)
    w ~ softmax(W θ + b), for each word of the note

It uses MeTRNN's prior and recognition networks, without metadata. In shapes, B is the number of
notes in a batch, U of their distinct words, V of all words, and K of the topics.
"""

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

from clintopics.models.analysis.ranking import phrase_weights_from_logits, word_weights_from_logits
from clintopics.models.devices import as_array, choose_device, on_device
from clintopics.models.hyperparameters import ProdldaHyperparameters
from clintopics.models.interface import (
    History,
    PhraseWeights,
    Runtime,
    Scored,
    read_description,
    write_description,
)
from clintopics.models.metrnn.model import LogisticNormal, Prior, Recognition
from clintopics.models.notes import Ints, Notes, Phrase, Reals

_DROPOUT = 0.2  # on θ
_SCORING_BATCH_SIZE = 256
# A small corpus gets smaller batches, so that an epoch still has enough steps to learn it.
_MIN_STEPS_PER_EPOCH = 20
_MIN_BATCH_SIZE = 16


class Autoencoder(nn.Module):
    """ProdLDA's network: a recognition network from words to θ, and a decoder from θ to words."""

    word_counts: Tensor  # [V]: in the training notes
    prevalence: Tensor  # [K]: the mean θ of the training notes

    def __init__(self, words: int, topics: int) -> None:
        super().__init__()
        # The extra word is the end token of a cRNN, which takes over this recognition network.
        self.recognition = Recognition(words + 1, 0, topics)
        self.decoder = nn.Linear(topics, words)
        self.register_buffer("word_counts", torch.zeros(words, dtype=torch.int64))
        self.register_buffer("prevalence", torch.full((topics,), 1 / topics))

    def encode(self, bags: sparse.csr_array) -> tuple[LogisticNormal, Tensor, Tensor]:
        """Returns a batch's posteriors [B, K], its distinct words [U], and their counts [B, U]."""
        device = self.prevalence.device
        distinct = np.unique(bags.indices).astype(np.int64)
        words = on_device(distinct, device)
        counts = on_device(bags[:, distinct].toarray(), device)
        no_metadata = counts[:, :0]
        rows = self.recognition.words[words]
        mean, log_sigma = self.recognition.of_whole_notes(counts, rows, no_metadata)
        return LogisticNormal(mean[:, 0], log_sigma[:, 0]), words, counts


class Prodlda:
    """A trained ProdLDA, with the operations that every model has."""

    protocol = "completion-of-words"

    def __init__(self, network: Autoencoder) -> None:
        self.network = network

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: ProdldaHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        """Trains a new model."""
        history = History(device=str(choose_device(runtime.device)))

        def after_epoch(epoch: int, network: Autoencoder, loss: float) -> None:
            perplexity = cls(network).log_probabilities(valid).perplexity()
            history.add(epoch, train_loss=loss, valid_perplexity=perplexity)
            runtime.show_curves(history.curves)
            runtime.progress(epoch / hyperparameters.epochs, f"epoch {epoch}")

        started = time.perf_counter()
        model = cls(train_autoencoder(train, hyperparameters, runtime, after_epoch))
        seconds = time.perf_counter() - started
        history.words_per_second = len(train.words) * hyperparameters.epochs / seconds
        mean_theta = model.topic_proportions(train).mean(axis=0)
        model.network.prevalence.copy_(torch.from_numpy(mean_theta))
        return model, history

    @torch.no_grad()
    def log_probabilities(self, notes: Notes) -> Scored:
        """Infers θ from the first half of each note, and scores the words of the second half."""
        halves = notes.halved()
        first_halves = halves.chosen(2 * np.arange(len(notes)))
        second_halves = halves.chosen(2 * np.arange(len(notes)) + 1)
        theta = self.topic_proportions(first_halves)

        decoder = self.network.decoder
        words = second_halves.words
        word_starts = second_halves.word_starts
        note_of_word = np.repeat(np.arange(len(notes)), np.diff(word_starts))
        scores = np.empty(len(words))
        for first in range(0, len(notes), _SCORING_BATCH_SIZE):
            end = min(first + _SCORING_BATCH_SIZE, len(notes))
            logits = decoder(torch.from_numpy(theta[first:end]).to(decoder.bias))  # [B, V]
            log_probabilities = as_array(logits.log_softmax(-1))
            in_batch = slice(word_starts[first], word_starts[end])
            scores[in_batch] = log_probabilities[note_of_word[in_batch] - first, words[in_batch]]
        return Scored(words, scores, word_starts)

    @torch.no_grad()
    def topic_proportions(self, notes: Notes) -> Reals:
        """Infers each note's θ from all its words: [notes, K]."""
        bags = notes.bags()
        theta = np.empty((len(notes), len(self.network.prevalence)))
        for first in range(0, len(notes), _SCORING_BATCH_SIZE):
            batch = slice(first, first + _SCORING_BATCH_SIZE)
            posterior, _, _ = self.network.encode(bags[batch])
            theta[batch] = as_array(posterior.mean.double().softmax(-1))
        return theta

    def word_weights(self) -> Reals:
        """Returns the expected share of the corpus that each topic and word make up: [K, V]."""
        logits = as_array(self.network.decoder.weight.T)
        counts = self.network.word_counts.cpu().numpy()
        return word_weights_from_logits(logits, as_array(self.network.prevalence), counts)

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        """Returns the given phrases, and each topic's expected uses of them, by their words."""
        logits = as_array(self.network.decoder.weight.T)
        return phrases, phrase_weights_from_logits(
            logits, as_array(self.network.prevalence), phrases, counts
        )

    def metadata_weights(self) -> None:
        """Returns None, because ProdLDA does not use the metadata."""

    def save(self, folder: Path) -> None:
        """Writes the sizes to model.json, and the weights beside it."""
        words, topics = self.network.decoder.weight.shape
        write_description(folder, {"model": "prodlda", "sizes": {"words": words, "topics": topics}})
        weights = {name: value.cpu() for name, value in self.network.state_dict().items()}
        save_file(weights, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        """Reads a model that `save` wrote, onto the runtime's device."""
        torch.set_num_threads(runtime.threads)
        sizes = read_description(folder)["sizes"]
        network = Autoencoder(sizes["words"], sizes["topics"])
        network.load_state_dict(load_file(folder / "weights.safetensors"))
        return cls(network.to(choose_device(runtime.device)))


def train_autoencoder(
    train: Notes,
    hyper: ProdldaHyperparameters,
    runtime: Runtime,
    after_epoch: Callable[[int, Autoencoder, float], None],
) -> Autoencoder:
    """Trains ProdLDA's network. `after_epoch` gets the epoch, the network and the loss per word.

    Batch normalisation of the posterior's mean and of the logits keeps the topics from collapsing
    into one. Outside training it is linear, so it is folded into the layers of the network that is
    handed out.
    """
    torch.set_num_threads(runtime.threads)
    torch.manual_seed(runtime.seed)
    generator = np.random.default_rng(runtime.seed)
    device = choose_device(runtime.device, runtime.group.rank)
    topics = hyper.topic_count(len(train.words), len(train))

    network = Autoencoder(train.vocabulary_size, topics).to(device)
    folded = Autoencoder(train.vocabulary_size, topics).to(device)
    network.word_counts.copy_(torch.from_numpy(train.word_counts()))
    mean_norm = nn.BatchNorm1d(topics, affine=False)
    logit_norm = nn.BatchNorm1d(train.vocabulary_size)
    logit_norm.bias.data.copy_(torch.from_numpy(train.word_counts() + 1).log())
    trained = nn.ModuleList([network, mean_norm, logit_norm]).to(device)
    optimizer = torch.optim.Adam(trained.parameters(), hyper.learning_rate, fused=True)

    prior_network = Prior(0, topics, hyper.alpha).requires_grad_(False).to(device)
    prior = prior_network(torch.zeros(1, 0, device=device))  # the same for every note

    bags = train.bags()
    batch_size = min(hyper.batch_size, max(_MIN_BATCH_SIZE, len(train) // _MIN_STEPS_PER_EPOCH))
    for epoch in range(hyper.epochs):
        optimizer.param_groups[0]["lr"] = hyper.learning_rate * (1 - epoch / hyper.epochs)
        total_loss = torch.zeros((), device=device)
        # Batch normalisation needs two notes, so a lone note is read twice.
        shuffled = np.resize(generator.permutation(len(train)), max(2, len(train)))
        for batch in np.array_split(shuffled, max(1, len(shuffled) // batch_size)):
            posterior, words, counts = network.encode(bags[batch])
            posterior = posterior._replace(mean=mean_norm(posterior.mean))
            theta = functional.dropout(posterior.sample_theta(), _DROPOUT)  # [B, K]
            logits = logit_norm(network.decoder(theta))  # [B, V]
            log_probabilities = logits.log_softmax(-1).index_select(1, words)  # [B, U]
            loss = posterior.kl_divergence(prior).sum() - (log_probabilities * counts).sum()
            optimizer.zero_grad()
            (loss / len(batch)).backward()
            optimizer.step()
            total_loss += loss.detach()

        folded.load_state_dict(network.state_dict())
        _fold_batch_norm(mean_norm, folded.recognition.layers[-1])
        _fold_batch_norm(logit_norm, folded.decoder)
        after_epoch(epoch + 1, folded, float(total_loss) / len(train.words))
    return folded


@torch.no_grad()
def _fold_batch_norm(norm: nn.BatchNorm1d, layer: nn.Module) -> None:
    """Changes a linear layer so that its first outputs are what `norm` would have made of them."""
    assert isinstance(layer, nn.Linear)
    assert norm.running_mean is not None
    assert norm.running_var is not None
    scale = norm.weight if norm.affine else 1
    shift = norm.bias if norm.affine else 0
    factor = scale / (norm.running_var + norm.eps).sqrt()
    outputs = slice(norm.num_features)
    layer.weight[outputs] *= factor[:, None]
    layer.bias[outputs] = (layer.bias[outputs] - norm.running_mean) * factor + shift
