"""The one list of stages."""

import re
from pathlib import Path
from typing import get_args
from unittest import mock

import pytest

from clintopics.flows import pipeline
from clintopics.schemas.settings import TextStage
from clintopics.tasks import stages
from clintopics.tasks.config.loading import load_settings


class Recorder(stages.Runner):
    """Notes each stage's name instead of running it."""

    def __init__(self):
        super().__init__()
        self.names = []

    def run(self, stage, *contexts):
        self.names.append(stage.name)
        return contexts[0]


def names_in_order(tmp_path, **options):
    recorder = Recorder()
    with mock.patch.object(pipeline, "record_outcome"):  # no run is made
        pipeline.retrain(recorder, load_settings(None, {"workspace": tmp_path}), **options)
    return recorder.names


def test_the_diagram_of_the_flow_and_the_manual_show_every_stage(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/nightly.md").read_text("utf-8")
    for name in names_in_order(tmp_path):
        task = re.sub(" .*", "-MODEL", name)
        assert f"| `{task}` |" in manual, "add it to the table in docs/nightly.md"
        assert f" {name}" in pipeline.__doc__.lower(), "add it to the diagram in flows/pipeline.py"


@pytest.mark.parametrize("until", get_args(TextStage))
def test_a_run_that_stops_early_is_published_after_that_stage(tmp_path, until):
    *_, last, published = [
        n
        for n in names_in_order(tmp_path, until=until)
        if n not in ("check-input", "find-unchanged")
    ]
    assert (last, published) == (until, "publish")


def test_the_manifest_has_the_time_of_each_timed_stage(small_run):
    per_model = [s.for_model(model) for model in ("tpm", "metrnn") for s in stages.MODEL_STAGES]
    timed = [stages.INGEST, *stages.TEXT_STAGES, *per_model, *stages.RESULT_STAGES]
    assert list(small_run.manifest["seconds"]) == [stage.name for stage in timed]
