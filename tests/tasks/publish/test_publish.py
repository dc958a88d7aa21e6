import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

import clintopics
from clintopics.schemas.loading import load_settings
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.tables import TABLES, notes_schema
from clintopics.tasks.publish.tracking import open_experiment, track


def test_every_table_has_its_schema_and_reads_in_polars_pandas_and_duckdb(example_run):
    latest = example_run.path.parents[1] / "latest"
    for table, schema in (
        TABLES | {"notes": notes_schema(example_run.manifest["metadata"])}
    ).items():
        assert all(pq.read_schema(part).equals(schema) for part in (latest / table).iterdir())
        frame = pl.read_parquet(f"{latest}/{table}/*.parquet")
        assert set(frame["run_id"]) <= {example_run.run_id}
        (count,) = duckdb.execute(
            "select count(*) from read_parquet(?)", [f"{latest}/{table}/*.parquet"]
        ).fetchone()
        assert len(frame) == len(pd.read_parquet(latest / table)) == count
    assert {entry.name for entry in latest.iterdir()} == {*TABLES, "manifest.json", "models"}


def test_a_new_run_becomes_current_and_the_old_one_stays(stages, small_settings, tmp_path):
    first, second = (stages(small_settings | {"models": ["tpm"]}) for _ in range(2))
    moved = (tmp_path / "workspace").rename(tmp_path / "moved")
    assert clintopics.load(moved).run_id == second.run_id
    assert len(clintopics.load(moved, run_id=first.run_id).topics) == 4


@pytest.mark.parametrize("shared", [False, True])
def test_only_tables_without_text_can_be_opened_to_the_group(
    stages, small_settings, tmp_path, shared
):
    run = stages(small_settings | {"models": ["tpm"], "share_tables": shared})
    paths = [tmp_path / "workspace", run.path.parent, run.path, *run.path.rglob("*")]
    assert not any(path.stat().st_mode & 0o027 for path in paths)
    readable = {path.name for path in paths if path.stat().st_mode & 0o040}
    assert (
        {"workspace", "runs", run.run_id, "note_topics", "tpm-00000.parquet"} <= readable
    ) == shared
    assert not readable & {"notes", "mentions", "corpus", "rejected", "models"}
    assert bool(readable) == shared


def test_mlflow_gets_a_parent_and_a_child_for_each_model(example_run, tmp_path):
    settings = load_settings(
        None, example_run.manifest["settings"] | {"tracking": {"folder": tmp_path}}
    )
    track(RunFolder(example_run.path), settings)

    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("clintopics").experiment_id])
    by_model = {run.data.tags.get("model"): run for run in runs}
    assert set(by_model) == {None, "tpm", "metrnn"}
    for model in ("tpm", "metrnn"):
        child, metrics = by_model[model], example_run.metrics.filter(model=model)
        assert child.info.status == "FINISHED"
        assert child.data.tags["mlflow.parentRunId"] == by_model[None].info.run_id
        assert child.data.tags["data"] == "synthetic"
        assert (
            child.data.tags["comparison_key"]
            == metrics.filter(metric="test_perplexity")["comparison_key"].item()
        )
        assert child.data.params["corpus.min_patients"] == "5"
        for name in (
            "test_perplexity",
            "valid_perplexity",
            "npmi",
            "phrase_npmi",
            "c_v",
            "topic_diversity",
            "oov_rate",
            "words_per_second",
        ):
            assert child.data.metrics[name] == metrics.filter(metric=name)["value"].item()
        assert len(client.get_metric_history(child.info.run_id, "curve/valid_perplexity")) > 2

    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"coronary artery disease" in stored
    assert b"SYN-" not in stored


def test_an_unusable_store_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://user:hunter2@127.0.0.1/db")
    with pytest.raises(clintopics.SettingsError, match="MLFLOW_TRACKING_URI") as raised:
        open_experiment(load_settings())
    assert "hunter2" not in str(raised.value)


def test_a_relative_store_means_the_same_file_from_every_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///own.db")
    assert load_settings().tracking.uri() == f"sqlite:///{tmp_path}/own.db"
