"""Fits one model and saves it in the run's `models` folder."""

from dataclasses import replace

from clintopics.models.interface import Group, model_class
from clintopics.schemas.errors import StageError
from clintopics.schemas.manifest import Facts, ModelFacts
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import ModelName, Settings
from clintopics.tasks.arrays import Corpus
from clintopics.tasks.progress import log, progress
from clintopics.tasks.runtime import model_runtime
from clintopics.tasks.workers import together


def train(run: RunFolder, settings: Settings, name: ModelName) -> None:
    hyperparameters, words = settings.hyperparameters(name), run.facts().counts["train_words"]
    log.info(
        "train %s: %d topics on %s words", name, hyperparameters.topic_count(words), f"{words:,}"
    )
    size = getattr(hyperparameters, "processes", 1)
    meeting = f"file://{run.work / f'{name}.meeting'}"
    jobs = [(name, Group(rank, size, meeting)) for rank in range(size)]
    facts, *_ = together(f"train {name}", _fit, run, settings, jobs)
    run.report(Facts(models={name: facts}))


def _fit(run: RunFolder, settings: Settings, job: tuple[ModelName, Group]) -> ModelFacts:
    name, group = job
    corpus, hyperparameters = Corpus(run), settings.hyperparameters(name)
    notes = replace(corpus.split("train"), min_patients=settings.corpus.min_patients)
    valid = corpus.split("valid")
    runtime = replace(model_runtime(settings), group=group)
    if not settings.cluster:
        runtime = replace(runtime, threads=max(1, runtime.threads // group.size))
    try:
        with progress(f"train {name}") as report:
            model, history = model_class(name).fit(
                notes, valid, hyperparameters, replace(runtime, report=report)
            )
    except FloatingPointError as error:
        raise StageError(
            f"Training {name} diverged: {error}. Nothing was published. "
            "Try a lower learning rate, or the default settings."
        ) from None
    if group.rank == 0:
        model.save(run.models / name)
    return ModelFacts(
        topics=hyperparameters.topic_count(len(notes.words)),
        device=history.device,
        metrics={"words_per_second": history.words_per_second},
        curves=history.curves,
    )
