"""A network to start training from: new, or grown from an earlier one."""

import numpy as np
import torch

from clintopics.models.baselines.prodlda import train_autoencoder
from clintopics.models.hyperparameters import MetrnnHyperparameters, ProdldaHyperparameters
from clintopics.models.interface import Runtime, VocabularyMap
from clintopics.models.metrnn.model import OUTPUT_TABLES, RECOGNITION_TABLE, Network
from clintopics.models.notes import Ints, Mask, Notes, Reals
from clintopics.models.themes import bursting, cheapest_merge
from clintopics.models.tpm.sampler import sampling_device
from clintopics.models.tpm.start import word_lda

_STEPS, _NOTES_A_STEP, _RATE = 100, 64, 0.01  # of teaching the recognition network a new topic


def new_network(train: Notes, hyperparameters: MetrnnHyperparameters, runtime: Runtime) -> Network:
    topics = hyperparameters.topic_count(len(train.words))
    network, runtime = _blank(train, topics, hyperparameters, runtime), runtime.during(0, 0)
    if network.wiring.theta == "prodlda" and network.recognition:
        autoencoder = train_autoencoder(
            train,
            ProdldaHyperparameters(topics=topics),
            runtime,
            lambda *_: runtime.report(0, "training ProdLDA"),
        )
        network.recognition.load_state_dict(autoencoder.recognition.state_dict())
    elif network.wiring.theta and hyperparameters.start_iterations:
        # From random weights, a few topics take all the notes and the rest never recover.
        device = sampling_device("auto", runtime.device, len(train.words))
        counts = word_lda(train, topics, hyperparameters.start_iterations, runtime, device).counts
        word_topics = np.zeros((train.vocabulary_size + 1, topics), np.float32)
        word_topics[counts.node, counts.topic] = counts.customers
        network.start_from(torch.from_numpy(word_topics))
    return network


@torch.no_grad()
def grown_network(
    earlier: Network,
    train: Notes,
    hyperparameters: MetrnnHyperparameters,
    runtime: Runtime,
    carry: VocabularyMap,
) -> Network:
    """A new word starts as <unk>, which it was, at its own frequency; a new value at zero."""
    topics, old = len(earlier.prevalence), {k: v.cpu() for k, v in earlier.state_dict().items()}
    network = _blank(train, topics, hyperparameters, runtime)
    words = torch.from_numpy(np.append(carry.words, len(earlier.bias) - 1))
    for name in {*OUTPUT_TABLES, RECOGNITION_TABLE} & set(old):
        old[name] = old[name][words.clamp_min(0)]
    rarer = network.log_frequencies() - earlier.log_frequencies()[0].cpu()
    old["bias"] += torch.where(words < 0, rarer, 0)
    old["word_counts"] = network.word_counts

    columns = carry.metadata[: train.metadata.shape[1]]
    places = {"metadata_words": 1, "recognition.metadata": 0, "prior.hidden": 0}
    for name, axis in places.items():
        if name in old and (name == "metadata_words" or network.prior):
            old[name] = _taken(old[name], columns, axis)
    if network.wiring.into_cell:
        before = hyperparameters.hidden + topics
        old["cell.weight_ih_l0"] = _taken(old["cell.weight_ih_l0"], columns, 1, before)
    if "blend" in old:
        old["blend"] = _taken(old["blend"], columns, 0, topics)
    network.load_state_dict(old)
    return network


def seat_newcomer(network: Network, weights: Reals, train: Notes, fresh: Mask) -> None:
    """Gives the words that burst in fresh notes a topic, if another one is missed less than that.

    `weights` [K, V] are the topics' shares of the words.
    """
    seeds, topics = bursting(train, fresh), len(weights)
    if not seeds.any() or topics < 2 or not network.prior:
        return
    theme = np.bincount(train.words[seeds], minlength=train.vocabulary_size) / len(train.words)
    rest = weights * (1 - theme / weights.sum(axis=0).clip(1e-12)).clip(0)
    _, topic = cheapest_merge(np.vstack([rest, theme]), np.arange(topics + 1) == topics)
    if topic < topics:
        network.set_topic(topic, torch.from_numpy(np.append(theme, 0)))
        notes = np.searchsorted(train.word_starts, np.flatnonzero(seeds), side="right") - 1
        _relearn_recognition(network, train, notes)


def _relearn_recognition(network: Network, train: Notes, themed: Ints) -> None:
    """By the bag-of-words loss alone, on notes of the new theme and others in equal parts."""
    assert network.recognition
    recognition, bags, generator = network.recognition, train.bags(), np.random.default_rng(0)
    topics = (network.topic_words.detach().T + network.log_frequencies()).softmax(-1)
    optimizer = torch.optim.Adam(recognition.parameters(), _RATE, fused=True)
    for step in range(_STEPS):
        optimizer.param_groups[0]["lr"] = _RATE * min(step / 10, 1 - step / _STEPS)
        batch = np.concatenate([generator.choice(n, _NOTES_A_STEP) for n in (themed, len(train))])
        words = np.unique(bags[batch].indices).astype(np.int64)
        counts, x = (
            torch.from_numpy(m.toarray()) for m in (bags[batch][:, words], train.metadata[batch])
        )
        theta = recognition.whole(counts, recognition.words[words], x).theta(sample=False)[:, 0]
        optimizer.zero_grad()
        (-(counts * (theta @ topics[:, words]).log()).sum()).backward()
        optimizer.step()
    optimizer.zero_grad()


def _blank(
    train: Notes, topics: int, hyperparameters: MetrnnHyperparameters, runtime: Runtime
) -> Network:
    torch.manual_seed(runtime.seed)
    network = Network(train.vocabulary_size + 1, train.metadata.shape[1], topics, hyperparameters)
    network.word_counts.copy_(torch.from_numpy(np.append(train.word_counts(), len(train))))
    network.bias.data.copy_(network.log_frequencies())
    return network


def _taken(weights: torch.Tensor, places: Ints, axis: int, first: int = 0) -> torch.Tensor:
    """Zeros where a place is -1. The places count from `first`, and what lies before it stays."""
    places = np.append(np.arange(first), np.where(places < 0, -1, first + places))
    padded = torch.cat([weights, weights.new_zeros(weights.sum(axis, keepdim=True).shape)], axis)
    return padded.index_select(axis, torch.from_numpy(places % padded.shape[axis]))
