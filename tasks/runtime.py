"""What a model runs with, from the settings."""

from clintopics.models.interface import Runtime
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings


def model_runtime(settings: Settings) -> Runtime:
    return Runtime(seed=settings.seed, threads=settings.thread_count(), device=settings.device)


def check_device(settings: Settings) -> None:
    if settings.device.startswith("cuda"):
        from clintopics.models.neural.devices import choose_device  # imports torch

        try:
            choose_device(settings.device)
        except LookupError as error:
            raise SettingsError(
                f"The setting device is {settings.device}, but {error}. Use device=auto or cpu."
            ) from None
