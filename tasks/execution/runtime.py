"""What a model runs with, from the settings."""

from clintopics.models.interface import Model, NewerFormatError, Runtime, model_class
from clintopics.schemas.errors import InputError, SettingsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.workspace.run_folder import RunFolder


def model_runtime(settings: Settings) -> Runtime:
    return Runtime(seed=settings.seed, threads=settings.thread_count(), device=settings.device)


def load_model(run: RunFolder, name: str, settings: Settings) -> Model:
    try:
        return model_class(name).load(run.models / name, model_runtime(settings))
    except NewerFormatError as error:
        raise InputError(str(error)) from None


def check_device(settings: Settings) -> None:
    if settings.device.startswith("cuda"):
        from clintopics.models.devices import choose_device  # imports torch

        try:
            choose_device(settings.device)
        except LookupError as error:
            raise SettingsError(
                f"The setting device is {settings.device}, but {error}. Use device=auto or cpu."
            ) from None
