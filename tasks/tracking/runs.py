"""Brings MLflow up to date with a workspace. Only aggregates go to its runs.

Publishing and pruning do not call MLflow. They note what it must be told in the workspace's state,
which serves as an outbox, so a night on which MLflow is down is made up for by the next.
"""

from contextlib import suppress

from clintopics.schemas.errors import ClintopicsError, StageError
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.mlflow_store import sqlite_file
from clintopics.tasks.execution.progress import log
from clintopics.tasks.tracking import registry
from clintopics.tasks.tracking.failures import close_open_runs, record_failures
from clintopics.tasks.tracking.night import RUN_TAG, Night
from clintopics.tasks.tracking.store import Experiment, open_experiment
from clintopics.tasks.tracking.view import save_view
from clintopics.tasks.workspace.checksums import describe_damage
from clintopics.tasks.workspace.mlflow_copies import known_stores, store_folders
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace


def synchronise(settings: Settings) -> None:
    """Records new runs and failures, mends old records, moves `champion`, and deletes old models.

    The caller holds the workspace's write lock.
    """
    workspace = Workspace(settings.workspace)
    with open_experiment(settings) as experiment:
        try:
            for run in workspace.published():
                if run.manifest().models and run.run_id not in workspace.state().untracked:
                    _mend_record(experiment, settings, run)
            for run_id in workspace.state().untracked:
                _complete_record(experiment, settings, RunFolder(workspace.runs / run_id))
                with workspace.changing_state() as state:
                    state.untracked.remove(run_id)
            save_view(experiment, settings, only_if_missing=True)
            record_failures(experiment, settings)
            close_open_runs(experiment, settings)
        finally:  # one run that cannot be recorded holds up neither a rollback nor a purge
            current = workspace.current()
            if current:
                registry.set_champion(experiment, current)
            _delete_removed_models(experiment, settings)


def _mend_record(experiment: Experiment, settings: Settings, run: RunFolder) -> None:
    """Makes again what MLflow has lost of a run that it was told of.

    What a user has deleted in MLflow stays deleted, except for the current run's model.
    """
    workspace = Workspace(settings.workspace)
    is_current = run == workspace.current()
    versions = registry.model_versions(experiment, run.run_id)
    records = experiment.tagged(RUN_TAG, run.run_id, with_deleted=True)
    parent = next((one for one in records if "model" not in one.tags and not one.is_deleted), None)

    if parent is None:
        is_lost = not records and _belongs_in_this_store(settings, run)
        if not versions and (is_lost or is_current):
            _put_in_outbox(workspace, run)
        return
    if parent.status == "RUNNING":
        _put_in_outbox(workspace, run)
        return

    lacks_model = is_current and not versions
    lacks_model |= not all(registry.is_loadable(settings, version) for version in versions)
    lacks_report = run.report_file.exists() and not registry.has_artifact(
        settings, parent, run.report_file
    )
    if not (lacks_model or lacks_report) or run.damaged_files():
        return
    if lacks_report:
        registry.artifacts_at(settings, parent.artifact_uri).log_artifact(str(run.report_file))
    if lacks_model:
        registry.delete_model(experiment, settings, run.run_id)
        registry.register(experiment, settings, run, parent)


def _put_in_outbox(workspace: Workspace, run: RunFolder) -> None:
    with workspace.changing_state() as state:
        state.untracked = sorted([*state.untracked, run.run_id])


def _belongs_in_this_store(settings: Settings, run: RunFolder) -> bool:
    """Returns false if the run has a store of its own, and this one is another directory's."""
    folders = store_folders(Workspace(settings.workspace), run.manifest())
    return settings.tracking.folder in folders or not any(folder.exists() for folder in folders)


def _complete_record(experiment: Experiment, settings: Settings, run: RunFolder) -> None:
    """Adds what MLflow lacks of a published run, which may be all, and registers its model."""
    registry.delete_model(experiment, settings, run.run_id)  # an interrupted try may have left one
    if not run.path.exists():  # it has been pruned since
        return
    damaged = run.damaged_files()
    if damaged:
        log.warning("Warning: %s So that run is not in MLflow.", describe_damage(damaged))
        return
    night = Night(experiment, run.run_id, synthetic=run.manifest().synthetic)
    night.finish(run)
    registry.register(experiment, settings, run, night.parent)


def _delete_removed_models(experiment: Experiment, settings: Settings) -> None:
    """Empties that part of the outbox. Raises StageError if a purge must reach another server."""
    workspace = Workspace(settings.workspace)
    before = workspace.state()
    if before.purging_mlflow:
        _delete_from_other_stores(settings, before.removed)
    for run_id in before.removed:
        registry.delete_model(experiment, settings, run_id)
        with workspace.changing_state() as state:
            if state.remote_weights.get(run_id) == registry.server_address(settings):
                del state.remote_weights[run_id]
            if not (state.purging_mlflow and run_id in state.remote_weights):
                state.removed.remove(run_id)

    after = workspace.state()
    servers = sorted({after.remote_weights[run_id] for run_id in after.removed})
    if servers:
        raise StageError(
            f"The weights of {len(after.removed)} purged run(s) are still at {', '.join(servers)}. "
            "Run again with MLFLOW_TRACKING_URI set to that server. If it no longer exists, empty "
            f"`remote_weights` in {workspace.path / 'state.json'}."
        )
    if after.purging_mlflow:
        with workspace.changing_state() as state:
            state.purging_mlflow = False


def _delete_from_other_stores(settings: Settings, run_ids: list[str]) -> None:
    """Deletes purged runs' model versions from the stores of other directories.

    The purge has removed their weights already, so a store that cannot be opened is no failure.
    """
    files = {
        folder.with_name("mlflow.db") for folder in known_stores(Workspace(settings.workspace))
    }
    for file in files - {sqlite_file(settings.tracking)}:
        if file.exists():
            with suppress(ClintopicsError), open_experiment(settings, file) as other:
                for run_id in run_ids:
                    registry.delete_model(other, settings, run_id)
