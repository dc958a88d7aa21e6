"""MLflow's copy after a move or damage, and what a purge leaves of it."""

import os
import shutil

import mlflow
import pandas as pd
import pytest
from mlflow import MlflowClient

from clintopics import StageError, example
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.monitoring.health import check_health
from clintopics.tasks.publish import purge
from clintopics.tasks.tracking.runs import synchronise
from clintopics.tasks.workspace.files import exclusive_lock

pytestmark = pytest.mark.slow

SETTINGS = {
    "models": ["tpm"],
    "corpus.drop_templates": False,
    "gate.enabled": False,
    "tpm": {"topics": 3, "iterations": 10, "start_iterations": 10, "warm_iterations": 5},
}
NOTES = example.generate(108)


def settings_in(project, **more):
    return load_settings(
        None, {"workspace": project / "workspace", "tracking.folder": project} | more
    )


def versions(project):
    client = MlflowClient(f"sqlite:///{project}/mlflow.db")
    return sorted(version.tags["run_id"] for version in client.search_model_versions())


def champion_scores(project):
    """Returns the id of the champion's run, once it has scored a note from inside the project."""
    client = MlflowClient(f"sqlite:///{project}/mlflow.db")
    champion = client.get_model_version_by_alias("clintopics", "champion")
    assert champion.source.startswith(project.as_uri())
    scores = mlflow.pyfunc.load_model(champion.source).predict(pd.DataFrame([NOTES[0].row]))
    assert scores["tpm_perplexity"].notna().all()
    return champion.tags["run_id"]


def weights(folder):
    """The ids of the runs of which there are weights anywhere in the folder."""
    return {file.parents[2].name for file in folder.glob("**/models/*/*.safetensors")}


@pytest.fixture(scope="module")
def night_in(run_in):
    def night_in(project, notes, store=None, **how):
        example.write_notes(project / "notes.csv", notes)
        places = {"input.paths": [project / "notes.csv"], "tracking.folder": store or project}
        run = run_in(project, SETTINGS | places, **how)
        synchronise(settings_in(project, **{"tracking.folder": store or project}))
        return run.run_id

    return night_in


@pytest.fixture(scope="module")
def original(tmp_path_factory, night_in):
    """A project of two nights, packed away from the place where it was made."""
    project = tmp_path_factory.mktemp("original") / "project"
    project.mkdir()
    ids = [night_in(project, NOTES[:size]) for size in (100, 104)]
    return project, project.rename(project.with_name("packed")), ids


@pytest.fixture
def moved(original, tmp_path):
    old_place, packed, ids = original
    yield shutil.copytree(packed, tmp_path / "moved here", symlinks=True), ids
    assert not old_place.exists()


def test_a_moved_project_goes_on_in_its_new_place(moved, night_in):
    project, ids = moved
    assert night_in(project, NOTES[:104]) == ids[1] == champion_scores(project)
    newest = night_in(project, NOTES)
    assert champion_scores(project) == newest
    assert weights(project / "mlruns") == {*ids, newest}


@pytest.mark.parametrize("how", ["emptied", "cut", "removed"])
@pytest.mark.parametrize("pattern", ["mlflow.db", "mlruns/**/*.*"])
def test_what_mlflow_has_lost_is_recorded_again_on_an_unchanged_night(
    moved, night_in, pattern, how
):
    project, ids = moved
    for file in list(project.glob(pattern)):
        if how == "removed":
            file.unlink()
        else:
            os.truncate(file, file.stat().st_size // 2 if how == "cut" else 0)
    assert night_in(project, NOTES[:104]) == ids[1] == champion_scores(project)
    assert versions(project) == ids
    assert (
        len([file for file in project.glob("mlruns/*/*/report.html") if file.stat().st_size]) >= 2
    )


@pytest.mark.parametrize("trouble", ["none", "other directory", "no database", "no manifest"])
def test_a_purge_leaves_nothing_of_the_older_runs(moved, night_in, tmp_path, trouble):
    project, ids = moved
    store = tmp_path / "elsewhere" if trouble == "other directory" else project
    if trouble == "no database":
        (project / "mlflow.db").unlink()
    if trouble == "no manifest":
        (project / "workspace/runs" / ids[0] / "manifest.json").unlink()
    purged = night_in(project, NOTES[1:104], store, cold=True, purge=True)
    assert weights(tmp_path) == {purged}
    assert [run.name for run in project.glob("workspace/runs/*")] == [purged]
    assert not set(ids) & set(versions(project))
    assert check_health(settings_in(project)).healthy


def test_a_purge_of_a_restored_copy_leaves_the_original_alone(night_in, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    first = night_in(project, NOTES[:100])
    copy = shutil.copytree(project, tmp_path / "copy", symlinks=True)
    purged = night_in(copy, NOTES[1:100], cold=True, purge=True)
    assert (weights(copy), versions(copy)) == ({purged}, [purged])
    assert (weights(project / "mlruns"), champion_scores(project)) == ({first}, first)


def test_a_purge_that_leaves_something_fails_names_it_and_is_tried_again(
    moved, night_in, monkeypatch
):
    project, _ = moved
    work = project / "workspace/comparisons/work"
    work.mkdir(parents=True)
    remove = purge.remove
    with monkeypatch.context() as patch, exclusive_lock(work.with_name(".lock"), ""):
        patch.setattr(purge, "remove", lambda path: path.name == "artifacts" or remove(path))
        with pytest.raises(StageError, match=r"could not remove .*models/m-.*comparisons/work"):
            night_in(project, NOTES[1:104], cold=True, purge=True)
    assert "A purge was asked for" in " ".join(check_health(settings_in(project)).problems)
    newest = night_in(project, NOTES[1:104])
    assert newest in weights(project / "mlruns")
    assert weights(project / "mlruns") == weights(project / "workspace")
    assert not work.exists()
    assert check_health(settings_in(project)).healthy


def test_a_purge_finds_the_weights_where_the_first_release_kept_them(moved, night_in):
    project, ids = moved
    copy = next(project.glob(f"mlruns/models/*/artifacts/artifacts/{ids[0]}"))
    shutil.copytree(copy, project / "mlruns/0123abcd/artifacts/model/artifacts" / ids[0])
    purged = night_in(project, NOTES[1:104], cold=True, purge=True)
    assert weights(project) == {purged}
