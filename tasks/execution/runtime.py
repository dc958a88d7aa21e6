"""Chooses the cores and the device that a model runs on, and loads a saved model onto them."""

from dataclasses import replace

import loky

from clintopics.models.hyperparameters import MetrnnHyperparameters
from clintopics.models.interface import Model, NewerFormatError, Runtime, model_class
from clintopics.schemas.errors import InputError, SettingsError
from clintopics.schemas.settings import ModelName, Settings
from clintopics.tasks.workspace.run_folder import RunFolder


def thread_count(settings: Settings) -> int:
    """Returns the setting `threads`, or else the cores that this machine or container allows."""
    return settings.threads or int(loky.cpu_count())


def training_processes(settings: Settings, model: ModelName) -> int:
    """Returns how many processes train that model together."""
    return int(getattr(settings.hyperparameters(model), "processes", 1))


def can_train_side_by_side(settings: Settings) -> bool:
    """Returns whether several models should be trained at once.

    On one machine they take turns, as each uses every core. So they do on a cluster if one is
    trained by several processes, which need their workers free.
    """
    one_process_each = all(training_processes(settings, name) == 1 for name in settings.models)
    return bool(settings.cluster) and one_process_each


def model_runtime(settings: Settings) -> Runtime:
    """Returns the seed, threads and device that the settings give a model."""
    return Runtime(seed=settings.seed, threads=thread_count(settings), device=settings.device)


def scoring_runtime(settings: Settings, model: ModelName, shards: int) -> tuple[Runtime, int]:
    """Returns the runtime with which a model scores that many shards, and how many to take at once.

    A network could use all cores for one shard, but is faster with a shard on each core.
    """
    runtime = model_runtime(settings)
    at_once = min(runtime.threads, shards)
    if not isinstance(settings.hyperparameters(model), MetrnnHyperparameters):
        return runtime, at_once
    from clintopics.models.devices import choose_device  # imports torch

    if choose_device(runtime.device).type != "cpu":
        return runtime, 1
    return replace(runtime, threads=runtime.threads // at_once), at_once


def runtime_beside_flow(settings: Settings) -> Runtime:
    """Returns the runtime for a model on this machine. With a cluster, `device` is its workers'."""
    return replace(model_runtime(settings), device="cpu" if settings.cluster else settings.device)


def load_model(run: RunFolder, name: str, runtime: Runtime) -> Model:
    """Loads one of a run's models."""
    try:
        return model_class(name).load(run.models / name, runtime)
    except NewerFormatError as error:
        raise InputError(str(error)) from None


def check_device(settings: Settings) -> None:
    """Raises SettingsError if the settings ask for a GPU that is not there, or does not work."""
    if not settings.device.startswith("cuda"):
        return
    from clintopics.models.devices import choose_device  # imports torch

    try:
        choose_device(settings.device)
    except LookupError as error:
        raise SettingsError(
            f"The setting device is {settings.device}, but {error}. Use device=auto or cpu."
        ) from None
