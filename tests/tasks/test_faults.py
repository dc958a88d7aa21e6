import errno
import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import clintopics
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.train import stage as training
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace

SETTINGS = {"models": ["tpm", "metrnn"], "gate.enabled": False, "tpm.warm_iterations": 60}
# Each attempt dies one step further on than the one before, and so resumes from all of them.
STAGES = [
    "tasks.workspace.run_folder:Parts.write",  # ingest
    "tasks.clean:_clean_notes",
    "tasks.note_cache:link_or_copy",  # into the cache
    "tasks.phrases.stage:_tag_new_notes",
    "tasks.corpus.writing:_write_shard",
    "models.checkpoints:Checkpoint.save",  # TPM
    "models.tpm.model:Tpm.save",
    "tasks.evaluate.stage:write_note_scores",
    "models.checkpoints:Checkpoint.save",  # MeTRNN
    "tasks.insights.stage:topic_trends",
    "tasks.signals.stage:group_findings",
    "tasks.gate.stage:measure_drift",
    "tasks.report.stage:term_groups",
    "tasks.workspace.run_folder:RunFolder.write_manifest",
]
PUBLISHING = ["tasks.publish.stage:move_into_runs", "tasks.publish.promotion:make_current"]


@pytest.mark.slow
def test_after_a_kill_anywhere_latest_is_whole_and_the_rerun_is_as_if_undisturbed(
    night, rows, tmp_path, assert_same_tables
):
    first = night(rows[:150], SETTINGS)
    copies = [shutil.copytree(tmp_path / "workspace", tmp_path / name, True) for name in "ab"]
    undisturbed = night(rows[:170], SETTINGS)
    plans = [*STAGES, PUBLISHING[0], "none"], [PUBLISHING[1], "none"]
    for copy, places in zip(copies, plans, strict=True):
        settings = json.dumps(undisturbed.manifest["settings"] | {"workspace": str(copy)})
        driver = [sys.executable, Path(__file__).with_name("killed_night.py"), settings, *places]
        seen = [line.split() for line in subprocess.check_output(driver, text=True).splitlines()]
        rerun = clintopics.load(copy)
        before = len(STAGES) + 1 if len(places) > 2 else 0
        ids = [first.run_id] * before + [rerun.run_id] * (len(places) - before)
        assert seen == [[run_id, str(len(first.tables))] for run_id in ids]
        assert_same_tables(rerun, undisturbed)
        assert len(Workspace(copy).published()) == 2
        assert Workspace(copy).state().untracked == [first.run_id, rerun.run_id]
        assert not [*copy.glob("staging/*"), *copy.glob("checkpoints/*")]


def test_a_full_disk_loses_no_trained_model(night, rows, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    first = night(rows[:150], SETTINGS)
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_manifest", full)
        with pytest.raises(clintopics.StageError, match="disk is full") as raised:
            redact_errors("publish", partial(night, rows[:170], SETTINGS), None)
    assert not raised.value.transient
    assert clintopics.load(tmp_path / "workspace").run_id == first.run_id
    monkeypatch.setattr(training, "_fit", lambda *_: pytest.fail("it trained again"))
    assert night(rows[:170], SETTINGS).status == "promoted"


def test_a_second_writer_stops_cleanly(night, rows, tmp_path, promote):
    first, workspace = night(rows[:150]), Workspace(tmp_path / "workspace")
    with workspace.new_run() as other:
        for attempt in (partial(night, rows[:170]), partial(promote, first.run_id)):
            with pytest.raises(clintopics.StageError, match="Another run is writing"):
                attempt()
        assert other.path.exists()
