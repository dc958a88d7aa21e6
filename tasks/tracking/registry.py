"""Registers each run as one model that holds all its trained ones, and moves `champion`."""

import shutil
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from mlflow import pyfunc
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import Settings
from clintopics.schemas.workspace import PRIVATE, Workspace, scratch_folder
from clintopics.tasks.reuse import link_or_copy
from clintopics.tasks.tracking.store import Experiment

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
    tags = {"run_id": run.run_id, "workspace_id": workspace.state().workspace_id}
    client.create_model_version(name, f"{artifacts}/model", mlflow_run, tags)


def follow(store: Experiment, settings: Settings) -> None:
    """The alias goes to the current run, and the models of runs that are gone are deleted."""
    workspace = Workspace(settings.workspace)
    current = workspace.current()
    for model in _versions(store, settings):
        if not (workspace.runs / model.tags["run_id"]).exists():
            forget(store, settings, model.run_id)
        elif current and model.tags["run_id"] == current.run_id:
            store.client.set_registered_model_alias(model.name, _ALIAS, model.version)
            if store.client.get_run(model.run_id).info.lifecycle_stage == "active":
                store.client.set_tag(model.run_id, "status", "promoted")


def forget(store: Experiment, settings: Settings, mlflow_run: str) -> None:
    """MLflow's own deleting would leave the weights."""
    artifacts = store.client.get_run(mlflow_run).info.artifact_uri
    files = get_artifact_repository(artifacts, settings.tracking.uri())
    if any(entry.path == "model" for entry in files.list_artifacts()):
        files.delete_artifacts("model")
    for model in _versions(store, settings):
        if model.run_id == mlflow_run:
            store.client.delete_model_version(model.name, model.version)


def _versions(store: Experiment, settings: Settings) -> list[Any]:
    """This workspace's."""
    own = Workspace(settings.workspace).state().workspace_id
    return list(store.client.search_model_versions(f"tags.workspace_id = '{own}'"))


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
