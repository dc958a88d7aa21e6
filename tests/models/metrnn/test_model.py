"""The network computes the equations that models/metrnn/model.py and pointer.py state.

The plain versions here read one note, a word at a time, with no batches, windows or padding.
"""

import math

import numpy as np
import pytest
import torch

from clintopics.models.hyperparameters import MetrnnHyperparameters
from clintopics.models.metrnn.batches import make_windows
from clintopics.models.metrnn.estimator import Metrnn
from clintopics.models.metrnn.model import LogisticNormal, Network, Prior
from clintopics.models.notes import Notes

END = 12
WORDS = [[0, 1, 2, 3, 4, 3, 0, 1, 2, 5, 3, 4, 4, 3, 4], [7, 8, 7, 8, 9], []]
METADATA = torch.tensor([[1.0, 0], [0.5, 1], [0, 1]])
NOTES = Notes.from_phrases(
    [[(word,) for word in note] for note in WORDS], vocabulary_size=END, metadata=METADATA.numpy()
)
CASES = {
    "paper": {"profile": "paper"},
    "default": {"pointer": 9},
    "no echo": {"pointer": 9, "echo": False},
}


@pytest.fixture(params=CASES)
def network(request):
    """A network with the vanilla cell of Eq. 10, and with no weight left at zero."""
    small = {"cell": "rnn", "hidden": 8, "window": 4}
    hyper = MetrnnHyperparameters(
        **MetrnnHyperparameters.with_profile(CASES[request.param] | small)
    )
    torch.manual_seed(0)
    network = Network(END + 1, 2, 3, hyper).eval()
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * (
                0.05 if parameter.numel() > 200 else 0.4
            )
    network.word_counts += torch.arange(END + 1)
    return network.requires_grad_(False)


def plain_posterior(network, words, x):
    """Eq. 9."""
    recognition = network.recognition
    mean_row = recognition.words[words].sum(0) / max(len(words), 1)
    first_layer = torch.nn.functional.gelu(mean_row + x @ recognition.metadata + recognition.bias)
    mean, log_sigma = recognition.layers(first_layer).chunk(2)
    return LogisticNormal(mean, log_sigma - 1)


def plain_pointer(network, states, words, generated):
    """Mixes the softmax's probabilities with copies of the earlier `words`."""
    hyper = network.hyper
    t = len(words)
    query, sentinel, bonuses = network.pointer.query(states[t]).tensor_split([8, 9])
    earlier = range(max(0, t - hyper.pointer), t)
    scores = []
    for i in earlier:
        score = query @ states[i] / math.sqrt(8)
        if hyper.echo:
            score += network.pointer.distances[math.ceil(math.log2(t - i))]
            if i >= 1 and words[i - 1] == words[t - 1]:
                score += bonuses[0] + 1
                if i >= 2 and words[i - 2] == words[t - 2]:
                    score += bonuses[1] + 1
        scores.append(score)
    attention = torch.stack([*scores, sentinel[0] + math.log(hyper.pointer)]).softmax(0)
    probabilities = attention[-1] * generated
    for i, weight in zip(earlier, attention[:-1], strict=True):
        probabilities[words[i]] += weight
    return probabilities


def plain_log_probabilities(network, words, x, *, whole_note=False):
    """Eq. 10, for each word of one note and for its end token."""
    cell = network.cell
    h = torch.zeros(8)
    states = []
    found = []
    for t, (previous, target) in enumerate(zip([END, *words], [*words, END], strict=True)):
        theta = plain_posterior(network, words if whole_note else words[:t], x).mean.softmax(0)
        from_word = cell.weight_ih_l0 @ network.embedding[previous] + cell.bias_ih_l0
        h = torch.tanh(from_word + cell.weight_hh_l0 @ h + cell.bias_hh_l0)
        states.append(h)
        if network.hyper.profile == "paper":
            logits = (
                network.hidden_words @ h
                + network.topic_words @ theta
                + network.metadata_words @ x
                + network.bias
            )
            probabilities = logits.softmax(0)
        else:
            logits = network.embedding @ (h + torch.cat([theta, x]) @ network.blend) + network.bias
            probabilities = plain_pointer(network, states, words[:t], logits.softmax(0))
        found.append(probabilities[target].log())
    return torch.stack(found)


def plain_loss(network, words, x, beta):
    """Eq. 11 for one note, with θ at its centre, and the default profile's additions."""
    prior = network.prior(x[None])
    posterior = plain_posterior(network, words, x)
    if network.hyper.profile == "paper":
        log_likelihood = plain_log_probabilities(network, words, x, whole_note=True).sum()
        return beta * posterior.kl_divergence(prior).sum() - log_likelihood

    prefixes = [plain_posterior(network, words[:t], x) for t in range(len(words) + 1)]
    kl_divergence = torch.stack([prefix.kl_divergence(prior) for prefix in prefixes]).mean()
    background = network.log_frequencies()
    by_theta = posterior.mean.softmax(0) @ (network.topic_words.T + background).softmax(1)
    by_metadata = (network.metadata_words @ x + background).softmax(0)
    bag_loss = -(by_theta * by_metadata)[[*words, END]].log().sum()
    return beta * kl_divergence - plain_log_probabilities(network, words, x).sum() + bag_loss


def test_windows_of_a_batch_score_as_a_plain_pass_over_each_note(network):
    plain = [plain_log_probabilities(network, *note) for note in zip(WORDS, METADATA, strict=True)]
    scored = Metrnn(network).log_probabilities(NOTES)
    np.testing.assert_allclose(scored.log_probabilities, torch.cat(plain), atol=1e-5)


def test_a_notes_topic_proportions_are_the_centre_of_its_posterior(network):
    plain = [plain_posterior(network, *note).mean for note in zip(WORDS, METADATA, strict=True)]
    found = Metrnn(network).topic_proportions(NOTES)
    np.testing.assert_allclose(found, torch.stack(plain).softmax(1), atol=1e-6)


def test_the_losses_of_the_windows_add_up_to_equation_11(network):
    total = 0
    state = None
    for window in make_windows(NOTES, np.arange(3), 4):
        tables = network.word_tables(torch.from_numpy(window.words))
        step = window.to_step(torch.device("cpu"))
        loss, state = network.loss(step, tables, state, 0.7, network.log_frequencies())
        total += loss.total
    plain = sum(plain_loss(network, *note, beta=0.7) for note in zip(WORDS, METADATA, strict=True))
    assert float(total) == pytest.approx(float(plain), rel=1e-5)


def test_the_prior_is_equation_8():
    alpha = 0.4
    topics = 5
    prior = Prior(2, topics, alpha)(torch.ones(1, 2))
    variance = (1 - 2 / topics) / alpha + topics / alpha / topics**2
    np.testing.assert_allclose((2 * prior.log_sigma).exp(), variance, rtol=1e-6)
    assert not prior.mean.any()


def test_the_divergence_is_that_of_two_normal_distributions():
    torch.manual_seed(0)
    q = LogisticNormal(*torch.randn(2, 4))
    p = LogisticNormal(*torch.randn(2, 4))
    normals = [torch.distributions.Normal(each.mean, each.log_sigma.exp()) for each in (q, p)]
    expected = torch.distributions.kl_divergence(*normals).sum()
    torch.testing.assert_close(q.kl_divergence(p), expected)
