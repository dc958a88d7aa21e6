"""Brings MLflow up to date with a workspace. Only aggregates go to its runs."""

from clintopics.schemas.settings import Settings
from clintopics.tasks.config.loading import flatten
from clintopics.tasks.summaries import topic_listing
from clintopics.tasks.tracking import registry
from clintopics.tasks.tracking.store import Experiment, experiment
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.run_folder import RunFolder

_RUN_TAG = "clintopics.run_id"


def synchronise(settings: Settings) -> None:
    """It can be done again, so a night on which MLflow is down is made up for by the next."""
    workspace = Workspace(settings.workspace)
    with experiment(settings) as store:
        try:
            for run_id in workspace.state().untracked:
                _record(store, settings, RunFolder(workspace.runs / run_id))
                with workspace.changing_state() as state:
                    state.untracked.remove(run_id)
        finally:  # one run that cannot be recorded holds up neither a rollback nor a purge
            if current := workspace.current():
                registry.crown(store, current)
            for run_id in workspace.state().removed:
                registry.forget(store, settings, run_id)
                with workspace.changing_state() as state:
                    state.removed.remove(run_id)


def _record(store: Experiment, settings: Settings, run: RunFolder) -> None:
    registry.forget(store, settings, run.run_id)
    for half_recorded in store.tagged(_RUN_TAG, run.run_id):
        registry.delete_weights(settings, half_recorded.info.artifact_uri)
        store.client.delete_run(half_recorded.info.run_id)
    if run.manifest_file.exists():
        registry.register(store, settings, run, _track(store, run))


def _track(store: Experiment, run: RunFolder) -> str:
    """A parent, whose id it returns, and a child for each model."""
    manifest = run.manifest()
    tags = {_RUN_TAG: run.run_id, "corpus_fingerprint": str(manifest.corpus_fingerprint)}
    tags |= {"data": "synthetic"} if manifest.synthetic else {}
    parameters, period = flatten(manifest.settings), (manifest.started, manifest.finished)

    summary = {f"count.{name}": float(count) for name, count in manifest.counts.items()}
    summary |= {f"drift.{name}": value for name, value in manifest.drift.items()}
    for name, facts in manifest.models.items():
        summary |= {f"{name}.{metric}": value for metric, value in facts.metrics.items()}
    verdict: dict[str, str] = {"status": manifest.status}
    verdict |= {"held_back_because": " ".join(manifest.objections)} if manifest.objections else {}
    if findings := manifest.objections + manifest.remarks:
        verdict["mlflow.note.content"] = "\n\n".join(findings)
    parent = store.record(run.run_id, period, tags | verdict, parameters, summary)
    store.client.log_dict(parent, manifest.model_dump(mode="json"), "manifest.json")
    store.client.log_artifact(parent, str(run.report_file))

    for name, facts in manifest.models.items():
        own = tags | {"mlflow.parentRunId": parent, "model": name}
        values = parameters | {"model": name}
        child = store.record_model(f"{name} {run.run_id}", period, own, values, facts)
        store.client.log_text(child, topic_listing(run, name), "topics.txt")
    return parent
