"""What earlier versions stored must open, score and go on."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clintopics


@pytest.fixture(params=sorted(Path(__file__).parent.glob("stored/format-*")), ids=lambda p: p.name)
def stored(request, tmp_path):
    shutil.copytree(request.param / "workspace", tmp_path / "workspace", symlinks=True)
    return request.param


def test_it_opens_whole_and_scores_as_it_did(stored, tmp_path):
    run = clintopics.load(tmp_path / "workspace")
    tables = {folder.parent.name for folder in run.path.glob("*/*.parquet")}
    assert set(run.tables) == tables
    assert all(set(getattr(run, table)["run_id"]) <= {run.run_id} for table in tables)
    scores = run.score(stored / "new-notes.csv").by_row()
    expected = pl.read_csv(stored / "scores.csv", schema_overrides={"rejected": pl.String})
    assert_frame_equal(scores.select(expected.columns), expected, check_dtypes=False, rel_tol=1e-3)


def test_the_next_run_follows_it(stored, stages, rows, write_csv, tmp_path):
    earlier = clintopics.load(tmp_path / "workspace")
    changes = {"workspace": tmp_path / "workspace", "models": ["tpm", "metrnn"]}
    settings = {k: v for k, v in earlier.manifest["settings"].items() if k != "tracking"} | changes
    settings["input"] |= {"paths": [write_csv(rows[:114])]}
    run = stages(settings)
    assert set(run.topic_lineage["previous_run_id"]) == {earlier.run_id}
    assert "kept" in run.topic_lineage["status"]
    assert run.corpus["split"][:110].equals(earlier.corpus["split"])
