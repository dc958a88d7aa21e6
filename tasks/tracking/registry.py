"""Keeps MLflow's models: one for each run, and the alias `champion` on the current run's.

Each is a logged model of the night's parent run, and a version in the registry.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from mlflow.entities import LoggedModelOutput, Metric
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from clintopics.schemas.settings import Settings
from clintopics.tasks.config.mlflow_store import is_server, tracking_uri
from clintopics.tasks.config.privacy import without_login
from clintopics.tasks.tracking.night import corpus_dataset, model_metrics
from clintopics.tasks.tracking.packaging import MODEL_FILES, save_model
from clintopics.tasks.tracking.record import Record, milliseconds
from clintopics.tasks.tracking.store import Experiment
from clintopics.tasks.workspace.checksums import damaged_files
from clintopics.tasks.workspace.files import PRIVATE
from clintopics.tasks.workspace.mlflow_copies import remember_store
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace, scratch_folder

_ALIAS = "champion"
_LOGGED_NAME = "model"  # so that the address runs:/<the parent's id>/model leads to it


def register(experiment: Experiment, settings: Settings, run: RunFolder, parent: Record) -> None:
    """Logs the run's model, and registers it as a new version.

    A remote store gets the weights only with `tracking.send_weights`. Without them, the model
    points to the run's folder.
    """
    client = experiment.client
    tags = {"run_id": run.run_id, "workspace": str(settings.workspace.resolve())}
    models = run.manifest().models
    parameters = {f"{name}.topics": str(summary.topics) for name, summary in models.items()}
    logged = client.create_logged_model(experiment.id, _LOGGED_NAME, parent.id, tags, parameters)
    _upload(settings, run, logged, parent)
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(parent.id, [LoggedModelOutput(logged.model_id, step=0)])
    _link_metrics(experiment, run, logged, parent)

    name = _model_name(settings)
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    version = client.create_model_version(
        name, logged.artifact_location, parent.id, tags, model_id=logged.model_id
    )
    versions = json.dumps([{"name": name, "version": version.version}])
    client.set_logged_model_tags(logged.model_id, {"mlflow.modelVersions": versions})


def _upload(settings: Settings, run: RunFolder, logged: Any, parent: Record) -> None:
    folder = _local_folder(logged.artifact_location, settings)
    _remember_weights(settings, run, folder)
    with scratch_folder(settings.workspace) as scratch:
        with_weights = bool(folder) or settings.tracking.send_weights
        model = save_model(run, scratch, logged.model_id, parent.id, with_weights=with_weights)
        if folder:
            folder.mkdir(PRIVATE, parents=True, exist_ok=True)
            folder.chmod(PRIVATE)
        artifacts_at(settings, logged.artifact_location).log_artifacts(str(model))


def _link_metrics(experiment: Experiment, run: RunFolder, logged: Any, parent: Record) -> None:
    """Logs the parent's scores once more, as those of the logged model on the corpus."""
    manifest = run.manifest()
    corpus = corpus_dataset(run, manifest)
    link = {"model_id": logged.model_id, "dataset_name": corpus.name}
    link["dataset_digest"] = corpus.digest
    time = milliseconds(parent.started)
    metrics = [Metric(k, value, time, 0, **link) for k, value in model_metrics(manifest).items()]
    experiment.client.log_batch(parent.id, metrics)


def is_loadable(settings: Settings, model: Any) -> bool:
    """Returns whether a model version's files are whole, and where they say they are."""
    folder = _local_folder(model.source, settings)
    if folder:
        return not damaged_files(folder, expected=MODEL_FILES)
    origin = Workspace(Path(model.tags["workspace"]))  # a model without weights points into it
    return os.access(origin.runs / model.tags["run_id"], os.F_OK)


def has_artifact(settings: Settings, record: Record, file: Path) -> bool:
    """Returns whether an MLflow run has a whole copy of the file. A remote store is trusted."""
    folder = _local_folder(record.artifact_uri, settings)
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


def delete_model(experiment: Experiment, settings: Settings, run_id: str) -> None:
    """Deletes a run's model with its files, which MLflow's own deleting would leave."""
    client = experiment.client
    for version in model_versions(experiment, run_id):
        if not _belongs_to_original(settings, version):
            artifacts_at(settings, version.source).delete_artifacts()
            client.delete_model_version(version.name, version.version)
    for logged in client.search_logged_models([experiment.id], f"tags.run_id = '{run_id}'"):
        if not _belongs_to_original(settings, logged):
            artifacts_at(settings, logged.artifact_location).delete_artifacts()
            client.delete_logged_model(logged.model_id)


def _belongs_to_original(settings: Settings, model: Any) -> bool:
    """Returns whether this workspace is a copy of one that still has the model's run."""
    origin = Workspace(Path(model.tags["workspace"]))
    is_copy = origin.path != settings.workspace.resolve()
    return is_copy and os.access(origin.runs / model.tags["run_id"], os.F_OK)


def model_versions(experiment: Experiment, run_id: str) -> list[Any]:
    """Returns the model versions of a run, of which there is normally one.

    Users' copies under other names are left out. They have its tags, and no files of their own.
    """
    versions = experiment.client.search_model_versions(f"tags.run_id = '{run_id}'")
    return [version for version in versions if not str(version.source).startswith("models:")]


def _remember_weights(settings: Settings, run: RunFolder, local_folder: Path | None) -> None:
    """Notes where the run's weights are about to go, so that a purge can find them."""
    workspace = Workspace(settings.workspace)
    if local_folder:
        remember_store(workspace, local_folder.parents[2])  # above models/<id>/artifacts
    elif settings.tracking.send_weights:
        with workspace.changing_state() as state:
            state.remote_weights[run.run_id] = server_address(settings)


def _local_folder(artifact_uri: str, settings: Settings) -> Path | None:
    """Returns the folder of the artifacts, or None if they leave this machine."""
    address = urlparse(artifact_uri)
    if address.scheme not in ("", "file") or is_server(settings.tracking):
        return None
    return Path(url2pathname(address.path))


def _model_name(settings: Settings) -> str:
    """Returns the experiment's name without the signs that a model's name may not hold."""
    return settings.tracking.experiment.translate(str.maketrans("/:'", "---")).strip("-")
