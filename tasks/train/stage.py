"""Fits one model and saves it in the run's `models` folder."""

from dataclasses import replace

from clintopics.models.interface import model_class
from clintopics.schemas.errors import StageError
from clintopics.schemas.manifest import Facts, ModelFacts
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import ModelName, Settings
from clintopics.tasks.arrays import Corpus
from clintopics.tasks.progress import log, progress
from clintopics.tasks.runtime import model_runtime


def train(run: RunFolder, settings: Settings, name: ModelName) -> None:
    corpus = Corpus(run)
    notes, valid = corpus.split("train"), corpus.split("valid")
    hyperparameters = settings.hyperparameters(name)
    topics = hyperparameters.topic_count(len(notes.words))
    log.info("train %s: %d topics on %s words", name, topics, f"{len(notes.words):,}")
    try:
        with progress(f"train {name}") as report:
            runtime = replace(model_runtime(settings), report=report)
            model, history = model_class(name).fit(notes, valid, hyperparameters, runtime)
    except FloatingPointError as error:
        raise StageError(
            f"Training {name} diverged: {error}. Nothing was published. "
            "Try a lower learning rate, or the default settings."
        ) from None
    model.save(run.models / name)
    facts = ModelFacts(
        topics=topics,
        device=history.device,
        metrics={"words_per_second": history.words_per_second},
        curves=history.curves,
    )
    run.report(Facts(models={name: facts}))
