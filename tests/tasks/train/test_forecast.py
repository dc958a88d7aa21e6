import logging

import pytest

from clintopics.models.hyperparameters import MetrnnHyperparameters, TpmHyperparameters
from clintopics.tasks.train import forecast


def test_a_run_expects_its_words_to_take_as_long_as_the_last_runs_did(
    night, rows, monkeypatch, caplog
):
    expected = []
    monkeypatch.setattr(forecast, "duration", lambda seconds: expected.append(seconds) or "a while")
    monkeypatch.setattr(forecast, "_SAMPLER", forecast._Speed(rate=1000, overhead=2e6))
    with caplog.at_level(logging.INFO, "clintopics"):
        first = night(rows[:300]).manifest
    second = night(rows[:320], {"tpm.warm_iterations": 5}).manifest

    said = caplog.text
    assert 0 < said.index("expected to take about a while") < said.index("train tpm")
    cold, _, warm, _ = expected
    assert cold == pytest.approx(2e6 * (20 + 20) * first["counts"]["train_words"] / 1000)
    rate = first["models"]["tpm"]["metrics"]["words_per_second"]
    assert warm == pytest.approx(2e6 * (20 + 5) * second["counts"]["train_words"] / rate)


@pytest.mark.parametrize(
    ("given", "words", "sweeps"),
    [(None, 2_000_000, 50), (None, 4_000_000, 25), (None, 10**9, 10), (70, 10**9, 70)],
)
def test_a_large_corpus_gets_fewer_warm_sweeps_unless_they_are_set(given, words, sweeps):
    assert TpmHyperparameters(warm_iterations=given).warm_sweeps(words) == sweeps


@pytest.mark.parametrize(
    ("most", "new_share", "words"),
    [(0, None, 10_000), (3000, None, 3000), (3000, 0.01, 90), (3000, 0.5, 1000)],
)
def test_the_words_that_a_network_will_read(most, new_share, words):
    settings = MetrnnHyperparameters(max_words=most)
    assert settings.words_to_read(1000, new_share) == pytest.approx(words)
