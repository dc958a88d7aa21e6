"""Makes the network that training starts from.

    new_network        for a cold start: random weights, with the topics of a TPM
    grown_network      for a warm start: an earlier network, fitted to the new words and metadata
    admit_new_theme    for a warm start: gives a topic to a theme that only the new notes have

The letters in shapes are explained in `model.py`.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from clintopics.models.baselines.prodlda import train_autoencoder
from clintopics.models.hyperparameters import (
    MetrnnHyperparameters,
    ProdldaHyperparameters,
    TpmHyperparameters,
)
from clintopics.models.interface import Runtime, VocabularyMap
from clintopics.models.metrnn.model import (
    GENERATION_TABLES,
    RECOGNITION_TABLE,
    RECOGNITION_UNITS,
    Network,
)
from clintopics.models.notes import Ints, Mask, Notes, Reals
from clintopics.models.themes import are_coherent, bursting, cheapest_merge
from clintopics.models.tpm.model import Tpm

_UNKNOWN_WORD = 0  # the id of <unk>
_MOST_WORDS_FOR_TPM = 5_000_000
_MIN_LIFT = 0.02  # a topic starts with at least this share of each word's usual frequency

# For teaching the recognition network a new topic.
_TEACHING_STEPS = 100
_TEACHING_WARM_UP_STEPS = 10
_TEACHING_NOTES = 64  # of the new theme in each step, beside as many of any theme
_TEACHING_RATE = 0.01


def new_network(train: Notes, hyperparameters: MetrnnHyperparameters, runtime: Runtime) -> Network:
    """Returns a network for a cold start."""
    topics = hyperparameters.topic_count(len(train.words), len(train))
    network = _random_network(train, topics, hyperparameters, runtime)
    is_first = runtime.group.rank == 0  # the other processes copy its weights
    runtime = runtime.during(0, 0)  # only the epochs count as progress
    if network.wiring.theta == "prodlda":
        _start_from_prodlda(network, train, runtime)
    elif network.wiring.theta == "learned" and hyperparameters.start_iterations and is_first:
        _start_from_tpm(network, train, runtime)
    return network


def _random_network(
    train: Notes, topics: int, hyperparameters: MetrnnHyperparameters, runtime: Runtime
) -> Network:
    """Returns a network with random weights, whose bias predicts each word by its frequency."""
    torch.manual_seed(runtime.seed)
    network = Network(train.vocabulary_size + 1, train.metadata.shape[1], topics, hyperparameters)
    counts = np.append(train.word_counts(), len(train))  # each note has one end token
    network.word_counts.copy_(torch.from_numpy(counts))
    network.bias.data.copy_(network.log_frequencies())
    return network


def _start_from_prodlda(network: Network, train: Notes, runtime: Runtime) -> None:
    """Trains a ProdLDA, and gives a cRNN its recognition network."""
    assert network.recognition is not None
    hyperparameters = ProdldaHyperparameters(topics=len(network.prevalence))
    autoencoder = train_autoencoder(
        train, hyperparameters, runtime, lambda *_: runtime.progress(0, "training ProdLDA")
    )
    network.recognition.load_state_dict(autoencoder.recognition.state_dict())


@torch.no_grad()
def _start_from_tpm(network: Network, train: Notes, runtime: Runtime) -> None:
    """Trains a TPM, and gives the network its topics.

    From random weights, a few topics would take all the notes and the rest would never recover.
    """
    assert network.recognition is not None
    topics = len(network.prevalence)
    word_topics = torch.from_numpy(_tpm_counts(train, topics, network.hyper, runtime))  # [V, K]
    for topic in range(topics):
        _set_topic(network, topic, word_topics[:, topic])
    # Each topic gets a random direction in the recognition network's first layer, and each word
    # starts at the mean direction of its topics. So notes on one topic look alike from the start.
    topic_shares = word_topics / word_topics.sum(1, keepdim=True).clamp_min(1)  # [V, K]
    directions = torch.randn(topics, RECOGNITION_UNITS)
    network.recognition.words.copy_(topic_shares @ directions * 3)


def _tpm_counts(
    train: Notes, topics: int, hyperparameters: MetrnnHyperparameters, runtime: Runtime
) -> NDArray[np.float32]:
    """Returns how often a TPM puts each word into each topic: [V, K]."""
    settings = TpmHyperparameters(topics=topics, iterations=hyperparameters.start_iterations)
    few_notes = train.chosen(np.flatnonzero(np.diff(train.note_starts))[:10])  # for its curves
    sample = train.sample(_MOST_WORDS_FOR_TPM)
    model, _ = Tpm.fit(sample, few_notes, settings, replace(runtime, show_curves=lambda _: None))
    counts = model.word_weights().T * len(train.words)
    return np.pad(counts, ((0, 1), (0, 0))).astype(np.float32)  # the end token has none


@torch.no_grad()
def _set_topic(network: Network, topic: int, counts: Tensor) -> None:
    """Sets a topic's column of W_θw so that it favours words in proportion to `counts` [V]."""
    probabilities = counts / counts.sum().clamp_min(1e-12)
    lifts = probabilities / network.log_frequencies().exp()
    network.topic_words[:, topic] = (lifts + _MIN_LIFT).log()


@torch.no_grad()
def grown_network(
    earlier: Network,
    train: Notes,
    hyperparameters: MetrnnHyperparameters,
    runtime: Runtime,
    vocabulary_map: VocabularyMap,
) -> Network:
    """Returns a network with an earlier one's weights, moved to the new ids of words and metadata.

    A new word starts with the weights of <unk>, which it was before, but at its own frequency.
    A new column of the metadata starts with weights of zero.
    """
    topics = len(earlier.prevalence)
    network = _random_network(train, topics, hyperparameters, runtime)
    weights = {name: value.cpu() for name, value in earlier.state_dict().items()}

    earlier_end_token = len(earlier.bias) - 1
    earlier_ids = torch.from_numpy(np.append(vocabulary_map.words, earlier_end_token))  # [V]
    is_new = earlier_ids < 0
    rows = torch.where(is_new, _UNKNOWN_WORD, earlier_ids)
    for name in (*GENERATION_TABLES, RECOGNITION_TABLE):
        if name in weights:
            weights[name] = weights[name][rows]
    log_ratios = network.log_frequencies() - earlier.log_frequencies()[_UNKNOWN_WORD].cpu()
    weights["bias"] += torch.where(is_new, log_ratios, 0)
    weights["word_counts"] = network.word_counts

    columns = vocabulary_map.metadata[: train.metadata.shape[1]]  # none if the model sees none

    def move_metadata(name: str, axis: int, first: int = 0) -> None:
        weights[name] = _rearranged(weights[name], columns, axis, first)

    move_metadata("metadata_words", axis=1)
    if network.wiring.theta == "learned":
        move_metadata("recognition.metadata", axis=0)
        move_metadata("prior.hidden", axis=0)
    if network.wiring.into_cell:  # its input is the embedding, θ and x
        move_metadata("cell.weight_ih_l0", axis=1, first=hyperparameters.hidden + topics)
    if network.blend is not None:  # its input is θ and x
        move_metadata("blend", axis=0, first=topics)

    network.load_state_dict(weights)
    return network


def _rearranged(weights: Tensor, columns: Ints, axis: int, first: int) -> Tensor:
    """Puts the weights of the metadata, which start at `first` along the axis, in a new order.

    `columns` holds each column's earlier index, or -1 for a new one, which gets zeros.
    """
    weights = weights.movedim(axis, 0)
    result = weights.new_zeros(first + len(columns), *weights.shape[1:])
    result[:first] = weights[:first]
    kept = np.flatnonzero(columns >= 0)
    result[first + kept] = weights[first + columns[kept]]
    return result.movedim(0, axis)


def admit_new_theme(network: Network, word_weights: Reals, train: Notes, fresh: Mask) -> None:
    """Gives a topic to the words that the `fresh` notes use far more than the others do.

    The number of topics is fixed, so the theme must replace a topic. It does so only if two of the
    old topics are more alike than the theme is to any of them. `word_weights` are the model's.
    """
    topics = len(word_weights)
    is_bursting = bursting(train, fresh)  # for each word of the notes
    if not is_bursting.any() or topics < 2 or network.wiring.theta != "learned":
        return

    # The theme becomes one more topic, and the old topics lose its share of each word.
    theme_counts = np.bincount(train.words[is_bursting], minlength=train.vocabulary_size)
    theme = theme_counts / len(train.words)
    taken_by_theme = theme / word_weights.sum(axis=0).clip(1e-12)
    old_topics = word_weights * (1 - taken_by_theme).clip(0)
    is_theme = np.arange(topics + 1) == topics
    _, replaced = cheapest_merge(np.vstack([old_topics, theme]), is_theme)
    if is_theme[replaced] or not are_coherent(theme[None], train)[0]:
        return

    _set_topic(network, replaced, torch.from_numpy(np.append(theme, 0)))  # 0 for the end token
    positions = np.flatnonzero(is_bursting)
    theme_notes = np.searchsorted(train.word_starts, positions, side="right") - 1
    _teach_recognition(network, train, theme_notes)


def _teach_recognition(network: Network, train: Notes, theme_notes: Ints) -> None:
    """Trains the recognition network alone to find the new topic, by the bag-of-words loss."""
    recognition = network.recognition
    assert recognition is not None
    all_bags = train.bags()
    topics = (network.topic_words.detach().T + network.log_frequencies()).softmax(-1)  # [K, V]
    generator = np.random.default_rng(0)
    optimizer = torch.optim.Adam(recognition.parameters(), _TEACHING_RATE, fused=True)
    for step in range(_TEACHING_STEPS):
        schedule = min(step / _TEACHING_WARM_UP_STEPS, 1 - step / _TEACHING_STEPS)
        optimizer.param_groups[0]["lr"] = _TEACHING_RATE * schedule

        of_the_theme = generator.choice(theme_notes, _TEACHING_NOTES)
        of_any_theme = generator.choice(len(train), _TEACHING_NOTES)
        batch = np.concatenate([of_the_theme, of_any_theme])
        sparse_bags = all_bags[batch]
        words = np.unique(sparse_bags.indices).astype(np.int64)  # [U]
        bags = torch.from_numpy(sparse_bags[:, words].toarray())  # [B, U]
        metadata = torch.from_numpy(train.metadata[batch].toarray())

        posterior = recognition.of_whole_notes(bags, recognition.words[words], metadata)
        theta = posterior.central_theta()[:, 0]  # [B, K]
        loss = -(bags * (theta @ topics[:, words]).log()).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    optimizer.zero_grad()
