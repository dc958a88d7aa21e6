"""Registers each run as one model that holds all its trained ones, and moves `champion`."""

import os
import shutil
import warnings
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from clintopics.schemas.settings import Settings
from clintopics.tasks.tracking.store import Experiment
from clintopics.tasks.workspace.layout import PRIVATE, Workspace, scratch_folder
from clintopics.tasks.workspace.note_cache import link_or_copy
from clintopics.tasks.workspace.run_folder import RunFolder

_ALIAS = "champion"
_FOR_SCORING = ("manifest.json", "models", "recipe", "vocabulary", "topics")


def register(store: Experiment, settings: Settings, run: RunFolder, mlflow_run: str) -> None:
    """Where the weights may not go, the model points to the run's folder instead."""
    client, name, workspace = store.client, _name(settings), Workspace(settings.workspace)
    artifacts = client.get_run(mlflow_run).info.artifact_uri
    local = _local_folder(artifacts, settings)
    whole = local or settings.tracking.send_weights
    with scratch_folder(workspace.path) as scratch:
        model = scratch / "model"
        with warnings.catch_warnings(action="ignore"):  # it asks for an example, which is a note
            pyfunc.save_model(
                str(model),
                python_model=str(Path(__file__).parent / "data/scorer.py"),
                artifacts={"run": str(_bundle(run, scratch))} if whole else None,
                model_config={"run": str(run.path.absolute())},
                pip_requirements=[f"clintopics>={version('clintopics')}"],
            )
        if local:
            (local / "model").mkdir(PRIVATE, parents=True, exist_ok=True)
        client.log_artifacts(mlflow_run, str(model), "model")
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    tags = {"run_id": run.run_id, "workspace": str(workspace.path.resolve())}
    client.create_model_version(name, f"{artifacts}/model", mlflow_run, tags)


def crown(store: Experiment, run: RunFolder) -> None:
    for model in _versions(store, run.run_id):
        store.client.set_registered_model_alias(model.name, _ALIAS, model.version)
        with suppress(MlflowException):  # the user may have deleted its run
            store.client.set_tag(model.run_id, "status", "promoted")


def forget(store: Experiment, settings: Settings, run_id: str) -> None:
    """Deletes a run's registered model. MLflow's own deleting would leave the weights."""
    for model in _versions(store, run_id):
        owner = Workspace(Path(model.tags["workspace"]))
        if owner.path != settings.workspace.resolve() and os.access(owner.runs / run_id, os.F_OK):
            continue  # this workspace is a copy, and the original still has the run
        delete_weights(settings, model.source.removesuffix("/model"))
        store.client.delete_model_version(model.name, model.version)


def delete_weights(settings: Settings, artifacts: str) -> None:
    files = get_artifact_repository(artifacts, settings.tracking.uri())
    if any(entry.path == "model" for entry in files.list_artifacts()):
        files.delete_artifacts("model")


def _versions(store: Experiment, run_id: str) -> list[Any]:
    return list(store.client.search_model_versions(f"tags.run_id = '{run_id}'"))


def _local_folder(artifacts: str, settings: Settings) -> Path | None:
    place = urlparse(artifacts)
    remote = place.scheme not in ("", "file") or settings.tracking.uri().startswith("http")
    return None if remote else Path(url2pathname(place.path))


def _name(settings: Settings) -> str:
    """An experiment's name may hold signs that a model's may not."""
    return settings.tracking.experiment.translate(str.maketrans("/:'", "---")).strip("-")


def _bundle(run: RunFolder, scratch: Path) -> Path:
    bundle = scratch / run.run_id
    bundle.mkdir()
    for name in _FOR_SCORING:
        if (run.path / name).is_dir():
            shutil.copytree(run.path / name, bundle / name, copy_function=link_or_copy)
        else:
            shutil.copy(run.path / name, bundle)
    return bundle
