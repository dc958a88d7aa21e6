import shutil
import sqlite3
from contextlib import closing

import pytest
from mlflow import MlflowClient

import clintopics
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.config.mlflow_store import tracking_uri
from clintopics.tasks.tracking import registry
from clintopics.tasks.tracking.runs import synchronise
from clintopics.tasks.tracking.store import check_store


def settings_for(folder, workspace, **more):
    return load_settings(None, {"tracking.folder": folder, "workspace": workspace} | more)


def copy_of(run, folder):
    return shutil.copytree(run.path.parents[1], folder / "workspace", symlinks=True)


def champion(client):
    return client.get_model_version_by_alias("clintopics", "champion")


def test_mlflow_gets_a_parent_and_a_child_for_each_model(example_run, tmp_path):
    synchronise(settings_for(tmp_path, copy_of(example_run, tmp_path)))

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
        seconds = [example_run.manifest["seconds"][f"{s} {model}"] for s in ("train", "evaluate")]
        duration = (child.info.end_time - child.info.start_time) / 1000
        assert duration == pytest.approx(sum(seconds), abs=0.01)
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
            "fit_seconds",
        ):
            assert child.data.metrics[name] == metrics.filter(metric=name)["value"].item()
        assert len(client.get_metric_history(child.info.run_id, "curve/valid_perplexity")) > 2

    files = [tmp_path / "mlflow.db", *(tmp_path / "mlruns").rglob("*")]
    stored = b"".join(path.read_bytes() for path in files if path.is_file())
    assert b"coronary artery disease" in stored
    assert b"SYN-" not in stored


def test_an_unusable_store_is_named_without_its_password(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://user:hunter2@127.0.0.1/db")
    with pytest.raises(clintopics.ClintopicsError, match="MLFLOW_TRACKING_URI") as raised:
        check_store(load_settings(None, {"workspace": tmp_path}))
    (traceback,) = (tmp_path / "errors").iterdir()
    assert str(traceback) in str(raised.value)
    assert "nonsense://" in traceback.read_text()
    assert "hunter2" not in str(raised.value) + traceback.read_text()


def test_a_relative_store_means_the_same_file_from_every_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///own.db")
    assert tracking_uri(load_settings().tracking) == f"sqlite:///{tmp_path}/own.db"


@pytest.mark.parametrize(
    ("fault", "remedy"), [("schema", "mlflow db upgrade"), ("folder", "migrate")]
)
def test_a_store_to_migrate_gets_mlflows_own_remedy(
    fault, remedy, empty_mlflow_store, tmp_path, monkeypatch
):
    if fault == "folder":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))
    with closing(sqlite3.connect(shutil.copy(empty_mlflow_store, tmp_path))) as store, store:
        store.execute("UPDATE alembic_version SET version_num = 'older'")
    with pytest.raises(clintopics.StageError, match=remedy):
        check_store(settings_for(tmp_path, tmp_path))


def test_the_registry_follows_the_gate_a_rollback_and_a_purge(night, rows, tmp_path, promote):
    settings = settings_for(tmp_path, tmp_path / "workspace")
    first, second = (night(rows[:size], {"gate.enabled": False}) for size in (300, 302))
    held = night(rows[:150])
    synchronise(settings)
    client = MlflowClient(tracking_uri(settings.tracking))
    assert champion(client).tags["run_id"] == second.run_id
    (record,) = client.search_runs(["1"], "tags.status = 'held_back'")
    assert record.data.tags["clintopics.run_id"] == held.run_id
    assert "The notes fell" in record.data.tags["held_back_because"]
    assert record.data.metrics["drift.deleted_notes"] == 152

    promote(first.run_id)
    synchronise(settings)
    assert champion(client).tags["run_id"] == first.run_id

    client.copy_model_version("models:/clintopics@champion", "production")
    purged = night(rows[1:300], cold=True, purge=True)
    promote(purged.run_id)
    synchronise(settings)
    versions = client.search_model_versions("name = 'clintopics'")
    assert [version.tags["run_id"] for version in versions] == [purged.run_id]
    assert champion(client).tags["run_id"] == purged.run_id
    (weights,) = tmp_path.glob("mlruns/**/*.safetensors")
    assert any(not folder.stat().st_mode & 0o077 for folder in weights.parents[:5])


@pytest.mark.parametrize("moved", [False, True])
def test_a_copy_of_a_workspace_deletes_no_model_of_the_original(night, rows, tmp_path, moved):
    first = night(rows[:150])
    synchronise(settings_for(tmp_path, tmp_path / "workspace"))
    copy = copy_of(first, tmp_path / "copy")
    if moved:
        shutil.rmtree(tmp_path / "workspace")
    night(rows[1:150], {"workspace": copy, "gate.enabled": False}, cold=True, purge=True)
    synchronise(settings := settings_for(tmp_path, copy))
    versions = MlflowClient(tracking_uri(settings.tracking)).search_model_versions()
    assert (first.run_id in [version.tags["run_id"] for version in versions]) != moved


def test_what_mlflow_missed_or_half_got_is_recorded_once_by_the_next_run(
    night, rows, tmp_path, monkeypatch, ports
):
    settings = settings_for(tmp_path, tmp_path / "workspace")
    first = night(rows[:150])
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{ports[0]}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        with pytest.raises(clintopics.StageError, match="Cannot use the MLflow store") as raised:
            synchronise(settings)
        assert raised.value.transient
    with monkeypatch.context() as patch:
        patch.setattr(registry, "register", lambda *_: 1 / 0)
        with pytest.raises(clintopics.StageError) as raised:
            synchronise(settings)
        assert not raised.value.transient
    second = night(rows[:152], {"gate.enabled": False})
    synchronise(settings)
    runs = MlflowClient(tracking_uri(settings.tracking)).search_runs(["1"])
    assert sorted(run.data.tags["clintopics.run_id"] for run in runs) == sorted(
        [first.run_id, second.run_id] * 2
    )
