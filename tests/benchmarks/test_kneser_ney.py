import runpy
from pathlib import Path

import numpy as np
import pytest

KneserNey = runpy.run_path(Path(__file__).parents[2] / "benchmarks/kneser_ney.py")["KneserNey"]


@pytest.mark.parametrize("context", [(-1,), (-1, 0), (0, 0), (1, 2), (39, 38)])
def test_the_baseline_is_a_distribution(context):
    notes = (np.random.default_rng(0).zipf(1.4, (60, 30)) - 1).clip(max=35).tolist()
    model = KneserNey(notes, 40)
    assert sum(model.probability((*context, word)) for word in range(41)) == pytest.approx(1)


def test_the_baseline_uses_two_words_of_context():
    model = KneserNey([[0, 1, 2], [3, 1, 4]] * 5, 5)
    assert model.probability((0, 1, 2)) > 0.8 > 0.1 > model.probability((3, 1, 2))
