"""Works out roughly how long training will take, before it begins."""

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

# Words a second on one core, for a model that the workspace has not trained before.
_SAMPLER_RATE = 7_000_000
_NETWORK_RATE = 12_000
_PRODLDA_RATE = 200_000
_MOST_USEFUL_CORES = 8
_OVERHEAD = 1.5  # for starting, validating and saving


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
    cores = min(thread_count(context.settings), _MOST_USEFUL_CORES)
    rate = earlier.metrics.get("words_per_second") if earlier else None
    rate = rate or cores * _usual_rate(hyperparameters)
    return max(1, _OVERHEAD * _words_to_read(hyperparameters, words, new_share) / rate)


def _words_to_read(settings: Hyperparameters, words: int, new_share: float | None) -> float:
    """Counts the words of all passes. `new_share` is None unless the start is warm."""
    if isinstance(settings, MetrnnHyperparameters):
        passes: float = settings.epochs
        if new_share is not None:
            passes = settings.warm_epochs * min(1, new_share * (1 + settings.replay))
        return min(passes * words, settings.max_words or passes * words)
    if isinstance(settings, TpmHyperparameters) and new_share is not None:
        return settings.warm_iterations * words
    if isinstance(settings, GibbsHyperparameters):
        return (settings.start_iterations + settings.iterations) * words
    assert isinstance(settings, ProdldaHyperparameters)
    return settings.epochs * words


def _usual_rate(settings: Hyperparameters) -> float:
    if isinstance(settings, GibbsHyperparameters):
        return _SAMPLER_RATE
    return _NETWORK_RATE if isinstance(settings, MetrnnHyperparameters) else _PRODLDA_RATE
