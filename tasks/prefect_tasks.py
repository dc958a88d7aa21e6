"""Turns plain functions into Prefect tasks. No other file under tasks/ knows Prefect.

Only paths and settings pass between tasks, so no note reaches Prefect's database.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from prefect import Task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.futures import wait

from clintopics.schemas.errors import ClintopicsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.execution.runtime import can_train_side_by_side
from clintopics.tasks.stages import PUBLISH, Runner, Stage
from clintopics.tasks.summaries import describe_changes

T = TypeVar("T")


def as_task(
    name: str, function: Callable[..., T], settings: Settings, *, retried: bool = False
) -> Task[..., T]:
    """Returns the function as a Prefect task whose errors are redacted.

    If it is `retried`, it is tried again after a transient fault, and after no other.
    """

    def redacted(*arguments: Any) -> T:
        return redact_errors(name, partial(function, *arguments), settings.workspace)

    waits = settings.nightly.retry_seconds if retried else []
    return Task(
        redacted,
        name=name.replace(" ", "-"),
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
        context: RunContext = _stage_task(stage, contexts[0].settings)(*contexts)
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


def _stage_task(stage: Stage, settings: Settings) -> Task[..., RunContext]:
    def run_stage(context: RunContext, *other_branches: RunContext) -> RunContext:
        context = stage(context)
        if stage is PUBLISH and context.status != "partial":
            description = "The gate's verdict, and what has changed"
            create_markdown_artifact(describe_changes(context.run), "drift", description)
        return context

    return as_task(stage.name, run_stage, settings, retried=stage.retried)


def _is_transient(_task: object, _task_run: object, state: State) -> bool:
    error = state.data
    transient = isinstance(error, ClintopicsError) and error.transient
    if transient:
        log.warning("Warning: %s", error)
    return transient
