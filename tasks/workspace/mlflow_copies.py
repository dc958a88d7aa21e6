"""Finds the copies of a workspace's weights in MLflow's local folders, without asking MLflow.

MLflow's database may be lost, the project may have moved, and a run may have been started in
another directory, with a store of its own. So each folder is remembered both by its absolute path
and by its path from the workspace, and the copies are found by their names.
"""

import os
from pathlib import Path

from clintopics.schemas.errors import DamagedError
from clintopics.schemas.manifest import Manifest
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace

ARTIFACTS_FOLDER = "mlruns"  # beside mlflow.db

# Each ends in our run's id. The first release kept a model among the artifacts of its MLflow run.
_COPIES_IN_A_STORE = ("models/*/artifacts/artifacts/*", "*/artifacts/model/artifacts/*")


def remember_store(workspace: Workspace, folder: Path, *, seen_from: Path | None = None) -> None:
    """Notes a folder of MLflow's artifacts. `seen_from` is where the workspace was at the time."""
    paths = [str(folder), os.path.relpath(folder, seen_from or workspace.path)]
    if not set(paths) <= set(workspace.state().weights_folders):
        with workspace.changing_state() as state:
            state.weights_folders = list(dict.fromkeys([*state.weights_folders, *paths]))


def remember_old_stores(workspace: Workspace) -> None:
    """Notes the stores that the manifests name, since the first release remembered none."""
    for run in workspace.published():
        origin, store = _places_then(run.manifest())
        remember_store(workspace, store / ARTIFACTS_FOLDER, seen_from=origin)


def known_stores(workspace: Workspace) -> set[Path]:
    """Returns the remembered folders of artifacts that exist."""
    folders = {_from_workspace(workspace, path) for path in workspace.state().weights_folders}
    return {folder for folder in folders if folder.is_dir()}


def store_folders(workspace: Workspace, manifest: Manifest) -> list[Path]:
    """Returns where a run's `tracking.folder` is if it has moved with the workspace, and if not."""
    origin, store = _places_then(manifest)
    return [_from_workspace(workspace, os.path.relpath(store, origin)), store]


def copied_weights(workspace: Workspace, *, except_of: set[str]) -> list[Path]:
    """Returns the MLflow models of this workspace's runs, past and present, but for those named."""
    own_ids = {run.run_id for run in workspace.run_folders()} | set(workspace.state().removed)
    own_places = {workspace.path} | {
        _places_then(run.manifest())[0] for run in workspace.published()
    }
    models = []
    for store in known_stores(workspace):
        for copy in [RunFolder(one) for at in _COPIES_IN_A_STORE for one in store.glob(at)]:
            try:
                origin, first_store = _places_then(copy.manifest())
            except DamagedError:
                is_ours = copy.run_id in own_ids
            else:
                is_ours = copy.run_id in own_ids or origin in own_places
                # This workspace may be a copy of one that still has the run, and uses that store.
                if store.parent == first_store and _is_kept_by_another(workspace, origin, copy):
                    is_ours = False
            if is_ours and copy.run_id not in except_of:
                models.append(copy.path.parents[1])
    return models


def _is_kept_by_another(workspace: Workspace, origin: Path, run: RunFolder) -> bool:
    is_another = origin.resolve() != workspace.path.resolve()
    return is_another and os.access(Workspace(origin).runs / run.run_id, os.F_OK)


def _places_then(manifest: Manifest) -> tuple[Path, Path]:
    """Returns where the workspace and `tracking.folder` were when the run was made."""
    return Path(manifest.settings["workspace"]), Path(manifest.settings["tracking"]["folder"])


def _from_workspace(workspace: Workspace, path: str) -> Path:
    return Path(os.path.normpath(workspace.path / path))
