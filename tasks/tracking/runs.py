"""Brings MLflow up to date with a workspace. Only aggregates go to its runs.

Publishing and pruning do not call MLflow. They note what it must be told in the workspace's state,
which serves as an outbox, so a night on which MLflow is down is made up for by the next.
"""

from contextlib import suppress

from clintopics.schemas.errors import ClintopicsError, StageError
from clintopics.schemas.manifest import Manifest
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.mlflow_store import sqlite_file
from clintopics.tasks.config.options import flatten
from clintopics.tasks.execution.progress import log
from clintopics.tasks.summaries import list_topics
from clintopics.tasks.tracking import registry
from clintopics.tasks.tracking.store import Experiment, Period, open_experiment
from clintopics.tasks.workspace.checksums import describe_damage
from clintopics.tasks.workspace.mlflow_copies import known_stores, store_folders
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace

_RUN_TAG = "clintopics.run_id"


def synchronise(settings: Settings) -> None:
    """Records new runs, mends old records, moves `champion`, and deletes removed runs' models."""
    workspace = Workspace(settings.workspace)
    with open_experiment(settings) as experiment:
        try:
            for run in workspace.published():
                if run.manifest().models and run.run_id not in workspace.state().untracked:
                    _mend_record(experiment, settings, run)
            for run_id in workspace.state().untracked:
                _record_afresh(experiment, settings, RunFolder(workspace.runs / run_id))
                with workspace.changing_state() as state:
                    state.untracked.remove(run_id)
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
    records = experiment.runs_tagged(_RUN_TAG, run.run_id, with_deleted=True)
    parents = [one for one in records if "model" not in one.data.tags]
    parent = next((one for one in parents if one.info.lifecycle_stage == "active"), None)

    if parent is None:
        is_lost = not records and _belongs_in_this_store(settings, run)
        if not versions and (is_lost or is_current):
            with workspace.changing_state() as state:
                state.untracked = sorted([*state.untracked, run.run_id])
        return

    lacks_model = is_current and not versions
    lacks_model |= not all(registry.is_loadable(settings, version) for version in versions)
    lacks_report = run.report_file.exists() and not registry.has_artifact(
        settings, parent, run.report_file
    )
    if not (lacks_model or lacks_report) or run.damaged_files():
        return
    if lacks_report:
        registry.artifacts_at(settings, parent.info.artifact_uri).log_artifact(str(run.report_file))
    if lacks_model:
        registry.delete_model_version(experiment, settings, run.run_id)
        registry.register(experiment, settings, run, parent.info.run_id)


def _belongs_in_this_store(settings: Settings, run: RunFolder) -> bool:
    """Returns false if the run has a store of its own, and this one is another directory's."""
    folders = store_folders(Workspace(settings.workspace), run.manifest())
    return settings.tracking.folder in folders or not any(folder.exists() for folder in folders)


def _record_afresh(experiment: Experiment, settings: Settings, run: RunFolder) -> None:
    """Deletes what an interrupted try has left, then records the run and registers its model."""
    registry.delete_model_version(experiment, settings, run.run_id)
    for half_recorded in experiment.runs_tagged(_RUN_TAG, run.run_id):
        registry.delete_weights(settings, half_recorded.info.artifact_uri)
        experiment.client.delete_run(half_recorded.info.run_id)
    if not run.path.exists():  # it has been pruned since
        return
    damaged = run.damaged_files()
    if damaged:
        log.warning("Warning: %s So that run is not in MLflow.", describe_damage(damaged))
        return
    mlflow_run_id = _record(experiment, run)
    registry.register(experiment, settings, run, mlflow_run_id)


def _delete_removed_models(experiment: Experiment, settings: Settings) -> None:
    """Empties that part of the outbox. Raises StageError if a purge must reach another server."""
    workspace = Workspace(settings.workspace)
    before = workspace.state()
    if before.purging_mlflow:
        _delete_from_other_stores(settings, before.removed)
    for run_id in before.removed:
        registry.delete_model_version(experiment, settings, run_id)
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
                    registry.delete_model_version(other, settings, run_id)


def _record(experiment: Experiment, run: RunFolder) -> str:
    """Records a parent run, with a child for each model. Returns MLflow's id of the parent."""
    manifest = run.manifest()
    period = Period(manifest.started, manifest.finished)
    parameters = flatten(manifest.settings)
    tags = {_RUN_TAG: run.run_id, "corpus_fingerprint": str(manifest.corpus_fingerprint)}
    if manifest.synthetic:
        tags["data"] = "synthetic"

    parent_tags = tags | _verdict_tags(manifest)
    parent = experiment.record(run.run_id, period, parent_tags, parameters, _metrics(manifest))
    experiment.client.log_dict(parent, manifest.model_dump(mode="json"), "manifest.json")
    experiment.client.log_artifact(parent, str(run.report_file))
    for name, summary in manifest.models.items():
        experiment.record_model(
            f"{name} {run.run_id}",
            period,
            tags,
            parameters,
            parent=parent,
            model=name,
            summary=summary,
            topics=list_topics(run, name),
        )
    return parent


def _verdict_tags(manifest: Manifest) -> dict[str, str]:
    tags: dict[str, str] = {"status": manifest.status}
    if manifest.objections:
        tags["held_back_because"] = " ".join(manifest.objections)
    findings = manifest.objections + manifest.remarks
    if findings:
        tags["mlflow.note.content"] = "\n\n".join(findings)
    return tags


def _metrics(manifest: Manifest) -> dict[str, float]:
    metrics = {f"count.{name}": float(count) for name, count in manifest.counts.items()}
    metrics |= {f"drift.{name}": value for name, value in manifest.drift.items()}
    for model, summary in manifest.models.items():
        metrics |= {f"{model}.{name}": value for name, value in summary.metrics.items()}
    return metrics
