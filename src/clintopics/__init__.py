"""Topic and language models of clinical notes: `run` makes them, and `load` reads the results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clintopics import proxies, telemetry
from clintopics.schemas.errors import ClintopicsError, InputError, SettingsError, StageError

if TYPE_CHECKING:
    from clintopics.api import load, run
    from clintopics.results import Run
    from clintopics.scores import Scores

__all__ = [
    "ClintopicsError",
    "InputError",
    "Run",
    "Scores",
    "SettingsError",
    "StageError",
    "load",
    "run",
]

# These are imported on first use, so that `clintopics --help` answers at once.
_MODULE_OF = {"load": "api", "run": "api", "Run": "results", "Scores": "scores"}

telemetry.switch_off()
proxies.bypass_for_loopback()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'clintopics' has no attribute {name!r}")
    return getattr(import_module(f"clintopics.{_MODULE_OF[name]}"), name)
