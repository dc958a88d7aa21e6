"""The flow `clintopics`, which the deployment `nightly-retrain` runs.

check ─ prepare ─ ingest ─ check-input ─ find-unchanged ─┐
┌────────────────────────────────────────────────────────┘
└─ clean ─ phrases ─ corpus ─ check-corpus ─┐
┌───────────────────────────────────────────┘
├─ train TPM ──── evaluate TPM ────┬─ insights ─ signals ─ gate ─ report ─ publish ─ track
└─ train MeTRNN ─ evaluate MeTRNN ─┘
"""

from typing import Any

from prefect import flow
from prefect.states import Completed

from clintopics.flows.parameters import load_night_settings
from clintopics.schemas.settings import Settings, TextStage
from clintopics.tasks import stages
from clintopics.tasks.checks import check_purge
from clintopics.tasks.context import RunContext, new_run
from clintopics.tasks.monitoring.watching import record_outcome, record_start, watched
from clintopics.tasks.prefect_tasks import PrefectRunner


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
        config: The absolute path of the settings file, on the worker's machine.
        overrides: Settings that win over the file's, such as {"tpm.topics": 30}. Prefect stores
            them, so give no query, password or name here.
        until: Makes a trial that stops after this stage. It trains nothing, and does not replace
            the current run.
        cold: Trains from scratch, even if nothing has changed.
        purge: Together with cold, removes the runs and registered models that have seen notes
            which are no longer in the input.
    """
    check_purge(until, cold=cold, purge=purge)
    settings = load_night_settings(config, overrides, trial=bool(until))
    context = retrain(PrefectRunner(), settings, until=until, cold=cold, purge=purge)
    return _final_state(context)


def retrain(
    runner: stages.Runner,
    settings: Settings,
    *,
    until: TextStage | None = None,
    cold: bool = False,
    purge: bool = False,
) -> RunContext:
    """Makes one run. Tests call it with a plain `Runner`, and so need no Prefect server."""
    with (
        watched(settings, trial=bool(until), purge=purge) as attempt,
        new_run(settings, until=until, cold=cold, purge=purge) as context,
    ):
        record_start(attempt, context)
        with runner.tracked(context):
            context = _run_stages(runner, context)
        if not until:  # also if nothing has changed, as MLflow may have missed that run
            context = runner.run(stages.TRACK, context)
        record_outcome(attempt, context)
        return context


def _run_stages(runner: stages.Runner, context: RunContext) -> RunContext:
    context = runner.run(stages.CHECK, context)
    context = runner.run(stages.PREPARE, context)
    context = runner.run(stages.INGEST, context)
    context = runner.run(stages.CHECK_INPUT, context)

    context = runner.run(stages.FIND_UNCHANGED, context)
    if context.status == "unchanged":
        return context

    context = runner.run_in_order(stages.text_stages(context.until), context)
    if context.until:
        return runner.run(stages.PUBLISH, context)

    context = runner.run(stages.CHECK_CORPUS, context)
    branches = runner.run_for_each_model(stages.MODEL_STAGES, context)
    context = runner.run_in_order(stages.RESULT_STAGES, *branches)
    return runner.run(stages.PUBLISH, context)


def _final_state(context: RunContext) -> Any:
    """Returns a state named by the run's status, with the reasons if it is held back.

    The same broken export on a second night is HeldBack too, so that automations fire again.
    """
    manifest = context.run.manifest()
    sentences = [f"Run {manifest.run_id}: {manifest.status}."]
    if context.status == "unchanged":
        sentences.insert(0, "Nothing has changed.")
    name = context.status.title()
    if manifest.status == "held_back":
        sentences += manifest.objections
        name = "HeldBack"
    return Completed(
        name=name,
        message=" ".join(sentences),
        data={"path": str(context.run.path), "status": context.status},
    )
