"""Works out roughly how long training will take, before it begins."""

from typing import NamedTuple

from clintopics.models.hyperparameters import (
    GibbsHyperparameters,
    Hyperparameters,
    MetrnnHyperparameters,
    ProdldaHyperparameters,
    TpmHyperparameters,
)
from clintopics.schemas.settings import ModelName
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import duration, log
from clintopics.tasks.execution.runtime import thread_count
from clintopics.tasks.train.warm import reason_for_cold, share_of_new_notes


class _Speed(NamedTuple):
    """How fast a kind of model trains, as measured on VAERS."""

    rate: float  # words a second on one core, for a model that the workspace has not trained before
    overhead: float  # the factor on that time for starting, validating and saving


_SAMPLER = _Speed(5_000_000, 1.7)
_NETWORK = _Speed(7_500, 1.2)
_PRODLDA = _Speed(200_000, 1.2)
_MOST_USEFUL_CORES = 8
_WARM_START_SWEEPS = 20  # what drawing the topics and trying new ones cost


def announce_training(context: RunContext) -> None:
    """Logs the time that each model is expected to take."""
    seconds = {name: expected_seconds(context, name) for name in context.settings.models}
    each = ", ".join(f"{name} {duration(own)}" for name, own in seconds.items())
    log.info("training is expected to take about %s (%s)", duration(sum(seconds.values())), each)


def expected_seconds(context: RunContext, name: ModelName) -> float:
    """Divides the words that the model will read by its last run's rate, or by a usual one."""
    hyperparameters = context.settings.hyperparameters(name)
    words = context.run.draft_manifest().counts["train_words"]
    parent = context.parent
    earlier = parent.manifest().models.get(name) if parent else None

    new_share = None
    if parent and earlier and not reason_for_cold(context, parent, name, set(earlier.seeded)):
        new_share = share_of_new_notes(context.run, parent)
    speed = _usual_speed(hyperparameters)
    rate = earlier.metrics.get("words_per_second") if earlier else None
    rate = rate or speed.rate * min(thread_count(context.settings), _MOST_USEFUL_CORES)
    return max(1, speed.overhead * _words_to_read(hyperparameters, words, new_share) / rate)


def _words_to_read(settings: Hyperparameters, words: int, new_share: float | None) -> float:
    """Counts the words of all passes. `new_share` is None unless the start is warm."""
    if isinstance(settings, MetrnnHyperparameters):
        return settings.words_to_read(words, new_share)
    if isinstance(settings, TpmHyperparameters) and new_share is not None:
        return (_WARM_START_SWEEPS + settings.warm_sweeps(words)) * words
    if isinstance(settings, GibbsHyperparameters):
        return (settings.start_iterations + settings.iterations) * words
    assert isinstance(settings, ProdldaHyperparameters)
    return settings.epochs * words


def _usual_speed(settings: Hyperparameters) -> _Speed:
    if isinstance(settings, GibbsHyperparameters):
        return _SAMPLER
    return _NETWORK if isinstance(settings, MetrnnHyperparameters) else _PRODLDA
