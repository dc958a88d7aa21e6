"""Keeps patient text out of error messages, which Prefect stores and logs repeat."""

import errno
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from clintopics.schemas.errors import ClintopicsError, PassingError, StageError

T = TypeVar("T")


def redact_errors(stage: str, work: Callable[[], T]) -> T:
    """A library's error may quote the cell that it choked on, so only its type and place pass."""
    try:
        return work()
    except ClintopicsError as error:
        safe = type(error)(*error.args)
    except (KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # a panic in Polars is no Exception
        if type(error).__module__.startswith(("prefect", "asyncio")):
            raise  # a cancellation
        stale = isinstance(error, OSError) and error.errno == errno.ESTALE
        passing = stale or isinstance(error, ConnectionError | TimeoutError)
        safe = (PassingError if passing else StageError)(
            f"The stage {stage} failed: {_describe(error)}"
        )
    raise safe  # outside the handlers, so that it is not chained to the original


def _describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory. Lower shard_characters, corpus.max_words or the number of topics."
    if type(error).__name__ == "OutOfMemoryError":  # torch's
        return "the GPU is out of memory. Set tpm.backend=numba or device=cpu, or use fewer topics."
    if "No space left on device" in str(error) or "Disk quota exceeded" in str(error):
        path = f" ({error.filename})" if isinstance(error, OSError) and error.filename else ""
        return (
            f"the disk is full{path}. Free some space, or lower nightly.keep_runs. "
            "The next run takes up the training where it stopped."
        )
    if isinstance(error, OSError) and error.strerror:
        path = error.filename or "no path given"
        return f"{error.strerror} ({path}). Check the disk and its permissions."
    frames = traceback.extract_tb(error.__traceback__)[1:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return (
        f"{type(error).__name__} at {places}. Its message is withheld, as it may quote a note. "
        "This is a fault in clintopics: please report these lines."
    )
