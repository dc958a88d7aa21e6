"""The parts of scoring that need no trained run."""

import os

import numpy as np
import pytest

from clintopics.schemas.errors import SettingsError
from clintopics.tasks.scoring.audit import labels_to_change
from clintopics.tasks.scoring.output import _check_output
from clintopics.tasks.scoring.suggestions import Prompt


@pytest.mark.parametrize(
    ("recorded", "gains", "changed"),
    [
        ([1, 1, 0, 0], [1, 2, 4, 3], [1, 2]),
        ([1, 1, 0, 0], [1, 2, -4, -3], [1]),
        ([1, 1, 0, 0], [-2, -3, -4, -1], [3]),
        ([1, 1, 1, 1], [1, 2, 4, 3], [2]),
    ],
)
def test_an_audit_takes_away_at_most_one_label_and_adds_at_most_one(recorded, gains, changed):
    changes = labels_to_change(np.array([gains], float), np.array([recorded], bool))
    assert np.flatnonzero(changes).tolist() == changed


def test_a_read_only_output_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anywhere
    with pytest.raises(SettingsError, match="Cannot write to"):
        _check_output(tmp_path, tmp_path / "workspace")


@pytest.mark.parametrize("temperature", [0, -1, np.nan, np.inf])
def test_a_temperature_must_be_positive_and_finite(temperature):
    prompt = Prompt("metrnn", model=None, note=None, labels=[])
    with pytest.raises(SettingsError, match="must be above 0"):
        prompt.continuation(1, temperature=temperature, seed=0)
