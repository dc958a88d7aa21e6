"""What earlier releases stored must open, score and go on."""

import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clintopics

STORED = Path(__file__).parent / "stored"
WORKSPACES = sorted(folder.name for folder in STORED.iterdir())
PROJECTS = sorted(folder.name for folder in STORED.glob("release-*"))
NEVER_COLD = {"nightly.cold_days": 1_000_000}  # or these tests would expire


def restore(name, folder):
    shutil.copytree(STORED / name, folder, symlinks=True, dirs_exist_ok=True)
    return clintopics.load(folder / "workspace")


def assert_scores_as_stored(scores, folder):
    expected = pl.read_csv(folder / "scores.csv", schema_overrides={"rejected": pl.String})
    assert_frame_equal(scores.select(expected.columns), expected, check_dtypes=False, rel_tol=1e-3)


@pytest.mark.parametrize("name", WORKSPACES)
def test_it_opens_whole_and_scores_as_it_did(name, tmp_path):
    run = restore(name, tmp_path)
    tables = {folder.parent.name for folder in run.path.glob("*/*.parquet")}
    assert set(run.tables) == tables
    assert all(set(getattr(run, table)["run_id"]) <= {run.run_id} for table in tables)
    assert_scores_as_stored(run.score(tmp_path / "new-notes.csv").by_row(), tmp_path)


def test_a_run_of_earlier_text_versions_is_followed_cold(stages, rows, write_csv, tmp_path):
    earlier = restore("format-1", tmp_path)
    changes = {"workspace": tmp_path / "workspace", "models": ["tpm", "metrnn"]}
    settings = {k: v for k, v in earlier.manifest["settings"].items() if k != "tracking"} | changes
    settings["input"] |= {"paths": [write_csv(rows[:114])]}
    run = stages(settings)
    assert run.manifest["models"]["tpm"]["start"] == "cold"
    assert set(run.topic_lineage["previous_run_id"]) == {earlier.run_id}
    assert "kept" in run.topic_lineage["status"]
    assert run.corpus["split"][:110].equals(earlier.corpus["split"])


@pytest.mark.parametrize("name", PROJECTS)
def test_the_next_night_is_warm_and_passes_the_whole_gate(name, stages, tmp_path, monkeypatch):
    earlier = restore(name, tmp_path)
    monkeypatch.chdir(tmp_path)
    notes = pl.read_parquet("next-night.parquet")
    notes.write_csv("notes.csv")
    run = stages(tomllib.loads(Path("clintopics.toml").read_text("utf-8")) | NEVER_COLD)

    manifest = run.manifest
    assert run.status == "promoted"
    new_notes = len(notes) - len(earlier.notes)
    assert manifest["counts"]["new_for_clean"] == manifest["counts"]["new_for_phrases"] == new_notes
    assert not [remark for remark in manifest["remarks"] if "not checked" in remark]
    for model in ("tpm", "metrnn"):
        assert manifest["models"][model]["start"] == "warm"
        assert any(remark.startswith(f"{model}'s perplexity on") for remark in manifest["remarks"])
        assert f"surprise.{model}" in manifest["drift"]
    assert set(run.topic_lineage["status"]) == {"kept"}


@pytest.mark.parametrize("name", PROJECTS)
def test_the_same_notes_are_unchanged(name, stages, tmp_path, monkeypatch):
    earlier = restore(name, tmp_path)
    monkeypatch.chdir(tmp_path)
    pl.read_parquet("next-night.parquet").head(len(earlier.notes)).write_csv("notes.csv")
    run = stages(tomllib.loads(Path("clintopics.toml").read_text("utf-8")))
    assert (run.run_id, run.status) == (earlier.run_id, "unchanged")


@pytest.mark.parametrize("name", PROJECTS)
def test_its_mlflow_model_loads_and_scores_as_it_did(name, tmp_path):
    import mlflow

    restore(name, tmp_path)
    shutil.rmtree(tmp_path / "workspace")
    model = mlflow.pyfunc.load_model(str(tmp_path / "mlflow-model"))
    scores = model.predict(pl.read_csv(tmp_path / "new-notes.csv").to_pandas())
    assert_scores_as_stored(pl.from_pandas(scores), tmp_path)
