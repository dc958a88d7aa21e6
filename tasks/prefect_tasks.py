"""Turns plain functions into Prefect tasks. No other file under tasks/ knows Prefect.

Only paths and settings pass between tasks, so no note reaches Prefect's database.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from prefect import Task, artifacts, get_client
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext, TaskRunContext
from prefect.futures import wait
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.states import Completed

from clintopics.schemas.errors import ClintopicsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.brief import as_markdown
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.background import repeated
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.execution.runtime import can_train_side_by_side
from clintopics.tasks.stages import CHECK, PUBLISH, TRACK, Runner, Stage
from clintopics.tasks.summaries import describe_changes, metric_rows
from clintopics.tasks.workspace.run_folder import readable_name

T = TypeVar("T")

_SECONDS_BETWEEN_UPDATES = 5


def send_log_to_prefect() -> None:
    """Makes our log reach the server of whichever flow is running, however that was started."""
    log.setLevel(log.level or logging.INFO)
    if not any(isinstance(handler, APILogHandler) for handler in log.handlers):
        handler = APILogHandler()
        handler.addFilter(lambda _: bool(FlowRunContext.get() or TaskRunContext.get()))
        log.addHandler(handler)


def as_task(
    name: str,
    function: Callable[..., T],
    settings: Settings,
    *,
    retried: bool = False,
    run_name: str | None = None,
) -> Task[..., T]:
    """Returns the function as a Prefect task whose errors are redacted.

    If it is `retried`, it is tried again after a transient fault, and after no other. `run_name`
    names its run in Prefect's UI, if that is not `name`.
    """

    def redacted(*arguments: Any) -> T:
        return redact_errors(name, partial(function, *arguments), settings.workspace)

    waits = settings.nightly.retry_seconds if retried else []
    return Task(
        redacted,
        name=name.replace(" ", "-"),
        task_run_name=lambda: run_name or name,  # a string would be read as a template
        cache_policy=NO_CACHE,  # Prefect's cache would hash a path, and not the file behind it
        persist_result=False,
        retries=len(waits),
        retry_delay_seconds=waits or 0,
        retry_condition_fn=_is_transient if waits else None,
    )


class PrefectRunner(Runner):
    """Runs each stage as a Prefect task."""

    def __init__(self) -> None:
        super().__init__(skip=())

    def run(self, stage: Stage, *contexts: RunContext) -> RunContext:
        """Runs one stage, and waits for it."""
        context: RunContext = _stage_task(stage, contexts[0].settings)(*contexts).result()
        return context

    def run_for_each_model(self, stages: Sequence[Stage], context: RunContext) -> list[RunContext]:
        """Runs a branch for each model: all at once on a cluster, and else in turn."""
        settings = context.settings
        if not can_train_side_by_side(settings):
            return super().run_for_each_model(stages, context)
        futures = []
        ends = []
        for model in settings.models:
            previous: Any = context
            for stage in stages:
                previous = _stage_task(stage.for_model(model), settings).submit(previous)
                futures.append(previous)
            ends.append(previous)
        wait(futures)
        for future in futures:
            future.result()  # in order, so that a cause is raised before its consequences
        return [future.result() for future in ends]


def _stage_task(stage: Stage, settings: Settings) -> Task[..., Any]:
    def run_stage(context: RunContext, *other_branches: RunContext) -> State[RunContext]:
        if stage is CHECK:
            with _for_display():
                _name_flow_run(context)
        if stage.name == f"train {stage.model}":
            with _progress_artifact(context, str(stage.model)):
                context = stage(context)
        else:
            context = stage(context)
        if stage is PUBLISH and context.status != "partial":
            with _for_display():
                _show_results(context)
        if stage is TRACK:
            with _for_display():
                _show_links(context)
        return Completed(message=_outcome(stage, context), data=context)

    return as_task(stage.name, run_stage, settings, retried=stage.retried)


@contextmanager
def _for_display() -> Iterator[None]:
    """Lets the run go on if Prefect does not take something that it would only show."""
    try:
        yield
    except Exception as error:  # its message may hold a password
        log.warning("Warning: Prefect's page of this run is incomplete (%s).", type(error).__name__)


def _name_flow_run(context: RunContext) -> None:
    """Gives the flow's run the name that its run in MLflow has."""
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, readable_name(context.run.run_id))


def _outcome(stage: Stage, context: RunContext) -> str | None:
    """Returns what a stage has counted or measured, which Prefect shows with the task's state."""
    facts = [f"{name}: {count:,}" for name, count in context.counts.items()]
    if stage.model:
        summary = context.run.draft_manifest().models[stage.model]
        facts.append(f"topics: {summary.topics}")
        facts += [f"{name}: {round(value, 3):,g}" for name, value in summary.metrics.items()]
    return ", ".join(facts) or None


@contextmanager
def _progress_artifact(context: RunContext, model: str) -> Iterator[None]:
    """Shows the share of the model's training that is done, until the block ends."""
    title = f"Training {model}"
    artifact: Any = None
    with _for_display():
        artifact = artifacts.create_progress_artifact(0, f"training-{model}", title)

    def update() -> None:
        with suppress(Exception):  # the next update may get through
            status = context.run.training_statuses()[model]
            description = f"{title}: {status.remark}" if status.remark else title
            artifacts.update_progress_artifact(artifact, round(100 * status.share), description)

    with repeated(update, _SECONDS_BETWEEN_UPDATES):
        yield
    with _for_display():  # a model that stops early has not reached the end of its bar
        artifacts.update_progress_artifact(artifact, 100)


def _show_results(context: RunContext) -> None:
    artifacts.create_markdown_artifact(
        as_markdown(context.run), "brief", "What is new in the notes"
    )
    changes = describe_changes(context.run)
    artifacts.create_markdown_artifact(changes, "drift", "The gate's verdict, and what has changed")
    artifacts.create_table_artifact(metric_rows(context.run), "metrics", "Each model's scores")


def _show_links(context: RunContext) -> None:
    from clintopics.tasks.tracking.view import find_links  # MLflow takes seconds to import

    links = find_links(context.settings, context.run.run_id)
    if links.run and links.report:
        artifacts.create_link_artifact(links.run, "The run in MLflow", "mlflow")
        where = f"Its file is `{context.run.report_file}`."
        artifacts.create_link_artifact(links.report, "The report", "report", where)


def _is_transient(_task: object, _task_run: object, state: State) -> bool:
    error = state.data
    transient = isinstance(error, ClintopicsError) and error.transient
    if transient:
        log.warning("Warning: %s", error)
    return transient
