"""The flow `clintopics`.

ingest ─ clean ─ phrases ─ corpus ─┬─ train TPM ──── evaluate ─┬─ insights ─ gate ─ report ─ publish
                                   └─ train MeTRNN ─ evaluate ─┘
"""

from typing import Any

from prefect import Task, flow
from prefect.futures import wait
from prefect.states import Completed

from clintopics.flows.parameters import settings_of
from clintopics.schemas.settings import ModelName, Settings, TextStage
from clintopics.tasks import prefect_tasks as tasks
from clintopics.tasks.checks import check_purge
from clintopics.tasks.prefect_tasks import persistent
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.run_folder import RunFolder


@flow(name="clintopics", persist_result=False)
def pipeline(
    config: str | None = None,
    overrides: dict[str, Any] | None = None,
    until: TextStage | None = None,
    cold: bool = False,
    purge: bool = False,
) -> Any:
    """Turns clinical notes into topic and language models. Returns the run's folder and status.

    Args:
        config: The absolute path of a settings file.
        overrides: Settings that win over the file's, such as {"tpm.topics": 30}.
        until: Stop after this stage.
        cold: Train from scratch, even if nothing has changed.
        purge: With cold, remove the runs and registered models that have seen deleted notes.
    """
    check_purge(until, cold=cold, purge=purge)
    settings = settings_of(config, overrides)
    tasks.check(settings, training=until is None)

    with Workspace(settings.workspace).new_run() as run:
        tasks.begin(run, settings, cold=cold, purge=purge)
        for stage in (tasks.ingest, tasks.clean, tasks.phrases, tasks.corpus):
            run = persistent(stage, settings)(run, settings)
            if stage.name == until:
                return _ended(tasks.publish(run, settings, partial=True), "partial")
            if stage is tasks.ingest and not until and (last := tasks.same_as_last(run, settings)):
                return _ended(persistent(tasks.track, settings)(last, settings), "unchanged")
        tasks.support(run, settings)
        run = tasks.insights(_evaluated_models(run, settings), settings)
        for stage in (tasks.gate, tasks.report, tasks.publish):
            run = stage(run, settings)
        return _ended(persistent(tasks.track, settings)(run, settings), run.manifest().status)


def _evaluated_models(run: RunFolder, settings: Settings) -> list[RunFolder]:
    """On a cluster all at once; here in turn, as each uses every core."""

    def step(stage: Task[..., RunFolder], model: ModelName) -> Task[..., RunFolder]:
        return persistent(stage, settings, f"{stage.name}-{model}")

    if not settings.cluster or settings.trains_in_groups():  # which need their workers free
        return [
            step(tasks.evaluate, m)(step(tasks.train, m)(run, settings, m), settings, m)
            for m in settings.models
        ]
    trained = {m: step(tasks.train, m).submit(run, settings, m) for m in settings.models}
    scored = [step(tasks.evaluate, m).submit(fit, settings, m) for m, fit in trained.items()]
    wait(scored)
    for fit in trained.values():
        fit.result()  # raises the cause, and not that an earlier task failed
    return [future.result() for future in scored]


def _ended(run: RunFolder, status: str) -> Any:
    """Prefect shows the status as the name of the state."""
    manifest = run.manifest()
    reasons = manifest.objections if manifest.status == "held_back" else []
    message = " ".join([f"Run {run.run_id}: {manifest.status}.", *reasons])
    name = status.title().replace("_", "")
    return Completed(name=name, message=message, data={"path": str(run.path), "status": status})
