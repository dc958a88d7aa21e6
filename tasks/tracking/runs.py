"""Brings MLflow up to date with a workspace. Only aggregates go to its runs.

Publishing and pruning do not call MLflow. They note what it must be told in the workspace's state,
which serves as an outbox, so a night on which MLflow is down is made up for by the next.
"""

from clintopics.schemas.manifest import Manifest
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.options import flatten
from clintopics.tasks.summaries import list_topics
from clintopics.tasks.tracking import registry
from clintopics.tasks.tracking.store import Experiment, Period, open_experiment
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace

_RUN_TAG = "clintopics.run_id"


def synchronise(settings: Settings) -> None:
    """Records new runs, moves the alias `champion`, and deletes the models of removed runs."""
    workspace = Workspace(settings.workspace)
    with open_experiment(settings) as experiment:
        try:
            for run_id in workspace.state().untracked:
                _record_afresh(experiment, settings, RunFolder(workspace.runs / run_id))
                with workspace.changing_state() as state:
                    state.untracked.remove(run_id)
        finally:  # one run that cannot be recorded holds up neither a rollback nor a purge
            current = workspace.current()
            if current:
                registry.set_champion(experiment, current)
            for run_id in workspace.state().removed:
                registry.delete_model_version(experiment, settings, run_id)
                with workspace.changing_state() as state:
                    state.removed.remove(run_id)


def _record_afresh(experiment: Experiment, settings: Settings, run: RunFolder) -> None:
    """Deletes what an interrupted try has left, then records the run and registers its model."""
    registry.delete_model_version(experiment, settings, run.run_id)
    for half_recorded in experiment.runs_tagged(_RUN_TAG, run.run_id):
        registry.delete_weights(settings, half_recorded.info.artifact_uri)
        experiment.client.delete_run(half_recorded.info.run_id)
    if run.manifest_file.exists():  # it may have been pruned since
        mlflow_run_id = _record(experiment, run)
        registry.register(experiment, settings, run, mlflow_run_id)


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
