"""Lists the stages. `retrain` in flows/pipeline.py calls them, in the order in which they stand.

A stage is a function of a `RunContext`. It reads what earlier stages wrote to the run's folder, and
writes its own results there. docs/extending.md shows how to add one.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.settings import ModelName, TextStage
from clintopics.tasks.checks import check
from clintopics.tasks.clean import clean
from clintopics.tasks.context import RunContext
from clintopics.tasks.corpus.stage import build_corpus
from clintopics.tasks.evaluate.stage import evaluate
from clintopics.tasks.gate.stage import run_gate
from clintopics.tasks.ingest.stage import ingest
from clintopics.tasks.input_check.stage import check_input
from clintopics.tasks.insights.stage import find_insights
from clintopics.tasks.phrases.stage import find_phrases
from clintopics.tasks.prepare import prepare
from clintopics.tasks.publish.stage import publish
from clintopics.tasks.report.stage import write_report
from clintopics.tasks.signals.stage import find_signals
from clintopics.tasks.tracking.stage import stream_to_mlflow, track
from clintopics.tasks.train.check_corpus import check_corpus
from clintopics.tasks.train.stage import train
from clintopics.tasks.unchanged import find_unchanged


@dataclass(frozen=True)
class Stage:
    """One step of a run.

    Attributes:
        name: Its name in Prefect, in errors and in the manifest's `seconds`.
        function: The work. It returns None, or a changed context for the stages that follow.
        retried: Whether it is tried again after a transient fault. It must then be repeatable.
        timed: Whether the manifest records how long it took.
        model: The model that it is for, if it is one of `MODEL_STAGES`.
    """

    name: str
    function: Callable[..., RunContext | None]
    retried: bool = False
    timed: bool = True
    model: ModelName | None = None

    def __call__(self, context: RunContext) -> RunContext:
        """Does the work, and returns the context for the next stage."""
        earlier = context.run.draft_manifest().counts
        started = time.monotonic()
        changed = self.function(context) or context
        if self.timed:
            seconds = round(time.monotonic() - started, 2)
            context.run.update_manifest(ManifestUpdate(seconds={self.name: seconds}))
        counts = context.run.draft_manifest().counts
        # Always a new object, because Prefect draws its graph from who receives which.
        return changed.replace(counts={k: v for k, v in counts.items() if k not in earlier})

    def for_model(self, model: ModelName) -> "Stage":
        """Returns this stage of `MODEL_STAGES` for one model, such as "train tpm"."""

        def function(context: RunContext) -> RunContext | None:
            return self.function(context, model)

        return replace(self, name=f"{self.name} {model}", function=function, model=model)


CHECK = Stage("check", check, timed=False)
PREPARE = Stage("prepare", prepare, timed=False)
INGEST = Stage("ingest", ingest, retried=True)
CHECK_INPUT = Stage("check-input", check_input, timed=False)
FIND_UNCHANGED = Stage("find-unchanged", find_unchanged, timed=False)

# These turn the ingested notes into a corpus.
TEXT_STAGES = (
    Stage("clean", clean, retried=True),
    Stage("phrases", find_phrases, retried=True),
    Stage("corpus", build_corpus, retried=True),
)

CHECK_CORPUS = Stage("check-corpus", check_corpus, timed=False)

# These run once for each model. Their functions take the model's name after the context.
MODEL_STAGES = (
    Stage("train", train, retried=True),
    Stage("evaluate", evaluate, retried=True),
)

# These run when all models have been evaluated.
RESULT_STAGES = (
    Stage("insights", find_insights),
    Stage("signals", find_signals),
    Stage("gate", run_gate),
    Stage("report", write_report),
)

PUBLISH = Stage("publish", publish, timed=False)
TRACK = Stage("track", track, retried=True, timed=False)


def text_stages(until: TextStage | None) -> Sequence[Stage]:
    """Returns the text stages up to and with the one named, or all. For "ingest" it is none."""
    if until is None:
        return TEXT_STAGES
    names = [stage.name for stage in (INGEST, *TEXT_STAGES)]
    return TEXT_STAGES[: names.index(until)]


class Runner:
    """Runs stages as plain function calls. `PrefectRunner` runs them as Prefect tasks instead."""

    def __init__(self, skip: Sequence[Stage] = ()) -> None:
        """`skip` lets tests do without MLflow's stages. It cannot hold one of `MODEL_STAGES`."""
        self._skip = skip

    def tracked(self, context: RunContext) -> AbstractContextManager[None]:
        """Streams the run to MLflow until the block ends. A run that stops early is not tracked."""
        if context.until or TRACK in self._skip:
            return nullcontext()
        return stream_to_mlflow(context)

    def run(self, stage: Stage, *contexts: RunContext) -> RunContext:
        """Runs one stage. It is given several contexts if it follows several branches."""
        return contexts[0] if stage in self._skip else stage(contexts[0])

    def run_in_order(self, stages: Sequence[Stage], *contexts: RunContext) -> RunContext:
        """Runs the stages one after another."""
        for stage in stages:
            contexts = (self.run(stage, *contexts),)
        return contexts[0]

    def run_for_each_model(self, stages: Sequence[Stage], context: RunContext) -> list[RunContext]:
        """Runs the stages in one branch for each model, and returns the end of each branch."""
        return [
            self.run_in_order([stage.for_model(model) for stage in stages], context)
            for model in context.settings.models
        ]
