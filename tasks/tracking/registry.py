"""Keeps MLflow's model registry: one version for each run, and `champion` on the current one.

A version holds all of the run's trained models, and scores raw notes through data/scorer.py.
"""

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
from clintopics.tasks.config.mlflow_store import tracking_uri
from clintopics.tasks.config.privacy import without_login
from clintopics.tasks.tracking.store import Experiment
from clintopics.tasks.workspace.checksums import damaged_files, write_checksums
from clintopics.tasks.workspace.files import PRIVATE, link_or_copy
from clintopics.tasks.workspace.mlflow_copies import remember_store
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace, scratch_folder

_ALIAS = "champion"
_SCORER = Path(__file__).parent / "data/scorer.py"
_FOLDERS_FOR_SCORING = ("models", "recipe", "vocabulary", "topics")


def register(
    experiment: Experiment, settings: Settings, run: RunFolder, mlflow_run_id: str
) -> None:
    """Logs the run's model to its MLflow run, and registers it as a new version.

    A remote store gets the weights only with `tracking.send_weights`. Without them, the model
    points to the run's folder.
    """
    client = experiment.client
    artifact_uri = client.get_run(mlflow_run_id).info.artifact_uri
    local_folder = _local_folder(artifact_uri, settings)
    _remember_weights(settings, run, local_folder)
    with scratch_folder(settings.workspace) as scratch:
        artifacts = None
        if local_folder or settings.tracking.send_weights:
            artifacts = {"run": str(_copy_for_scoring(run, scratch))}
        with warnings.catch_warnings(action="ignore"):  # it asks for an example, which is a note
            pyfunc.save_model(
                str(scratch / "model"),
                python_model=str(_SCORER),
                artifacts=artifacts,
                model_config={"run": str(run.path.absolute())},
                pip_requirements=[f"clintopics>={version('clintopics')}"],
            )
        write_checksums(scratch / "model")
        if local_folder:
            (local_folder / "model").mkdir(PRIVATE, parents=True, exist_ok=True)
        artifacts_at(settings, artifact_uri).log_artifacts(str(scratch / "model"), "model")

    name = _model_name(settings)
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    tags = {"run_id": run.run_id, "workspace": str(settings.workspace.resolve())}
    client.create_model_version(name, f"{artifact_uri}/model", mlflow_run_id, tags)


def is_loadable(settings: Settings, model: Any) -> bool:
    """Returns whether a model version's files are whole, and where they say they are."""
    folder = _local_folder(model.source, settings)
    if folder:
        return not damaged_files(folder, expected=["MLmodel", _SCORER.name])
    origin = Workspace(Path(model.tags["workspace"]))  # a model without weights points into it
    return os.access(origin.runs / model.tags["run_id"], os.F_OK)


def has_artifact(settings: Settings, mlflow_run: Any, file: Path) -> bool:
    """Returns whether an MLflow run has a whole copy of the file. A remote store is trusted."""
    folder = _local_folder(mlflow_run.info.artifact_uri, settings)
    if folder is None:
        return True
    copy = folder / file.name
    return copy.is_file() and copy.stat().st_size == file.stat().st_size


def artifacts_at(settings: Settings, artifact_uri: str) -> Any:
    """Opens an MLflow run's artifacts. MLflow's client would remember their place across a move."""
    return get_artifact_repository(artifact_uri, tracking_uri(settings.tracking))


def server_address(settings: Settings) -> str:
    """Returns the store's address in the form in which the workspace remembers it."""
    return without_login(tracking_uri(settings.tracking)).rstrip("/")


def set_champion(experiment: Experiment, run: RunFolder) -> None:
    """Puts the alias `champion` on the run's model version, and marks the run as promoted."""
    for model in model_versions(experiment, run.run_id):
        experiment.client.set_registered_model_alias(model.name, _ALIAS, model.version)
        with suppress(MlflowException):  # the user may have deleted its MLflow run
            experiment.client.set_tag(model.run_id, "status", "promoted")


def delete_model_version(experiment: Experiment, settings: Settings, run_id: str) -> None:
    """Deletes a run's model version with its weights, which MLflow's own deleting would leave."""
    for model in model_versions(experiment, run_id):
        origin = Workspace(Path(model.tags["workspace"]))
        is_copy = origin.path != settings.workspace.resolve()
        if is_copy and os.access(origin.runs / run_id, os.F_OK):
            continue  # the original workspace still has the run
        delete_weights(settings, model.source.removesuffix("/model"))
        experiment.client.delete_model_version(model.name, model.version)


def delete_weights(settings: Settings, artifact_uri: str) -> None:
    """Deletes the model among an MLflow run's artifacts, if it has one."""
    artifacts = artifacts_at(settings, artifact_uri)
    if any(entry.path == "model" for entry in artifacts.list_artifacts()):
        artifacts.delete_artifacts("model")


def model_versions(experiment: Experiment, run_id: str) -> list[Any]:
    """Returns the model versions of a run, of which there is normally one."""
    return list(experiment.client.search_model_versions(f"tags.run_id = '{run_id}'"))


def _remember_weights(settings: Settings, run: RunFolder, local_folder: Path | None) -> None:
    """Notes where the run's weights are about to go, so that a purge can find them."""
    workspace = Workspace(settings.workspace)
    if local_folder:
        remember_store(workspace, local_folder.parents[1])
    elif settings.tracking.send_weights:
        with workspace.changing_state() as state:
            state.remote_weights[run.run_id] = server_address(settings)


def _local_folder(artifact_uri: str, settings: Settings) -> Path | None:
    """Returns the folder of the artifacts, or None if they leave this machine."""
    address = urlparse(artifact_uri)
    if address.scheme not in ("", "file") or tracking_uri(settings.tracking).startswith("http"):
        return None
    return Path(url2pathname(address.path))


def _model_name(settings: Settings) -> str:
    """Returns the experiment's name without the signs that a model's name may not hold."""
    return settings.tracking.experiment.translate(str.maketrans("/:'", "---")).strip("-")


def _copy_for_scoring(run: RunFolder, scratch: Path) -> Path:
    """Copies what scoring needs of the run, which is no note, to a folder in `scratch`."""
    copy = scratch / run.run_id
    for name in _FOLDERS_FOR_SCORING:
        shutil.copytree(run.path / name, copy / name, copy_function=link_or_copy)
    shutil.copy(run.manifest_file, copy)
    return copy
