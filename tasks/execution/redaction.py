"""Keeps patient text out of error messages, which Prefect stores and logs repeat.

A library's error may quote the cell that it choked on. So only its type and place are shown, and
the whole traceback goes to a private file in the workspace.
"""

import errno
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from clintopics.schemas.errors import ClintopicsError, StageError, TransientError
from clintopics.tasks.workspace.workspace import Workspace, new_id

T = TypeVar("T")

_TRACEBACKS_KEPT = 20
_SIGNS_OF_A_FULL_DISK = ("No space left on device", "Disk quota exceeded", "or disk is full")
_SIGNS_OF_NO_MEMORY = (
    "Cannot allocate memory",
    "can't allocate memory",
    "can't start new thread",
    "failed to map segment",
    "std::bad_alloc",
)
_PASSWORD = re.compile(r"(?<=://)([^\s:/]*):\S+(?=@)|(password=)[^\s&]+", re.IGNORECASE)


def redact_errors(stage: str, work: Callable[[], T], workspace: Path | None) -> T:
    """Calls `work`, and turns any error of it into a ClintopicsError that is safe to show.

    Args:
        stage: The name that the message gives the work.
        work: What to do.
        workspace: Where to keep the traceback of an unexpected error. With None it is not kept.
    """
    try:
        return work()
    except ClintopicsError as error:
        safe = type(error)(*error.args)
    except BaseException as error:
        is_panic = type(error).__name__ == "PanicException"  # Polars' is no Exception
        if not isinstance(error, Exception) and not is_panic:
            raise  # Ctrl-C, a signal or a cancellation
        kind = TransientError if _is_transient(error) else StageError
        where = save_traceback(error, workspace)
        safe = kind(f"The stage {stage} failed: {_describe(error)}{where}")
    raise safe  # outside the handlers, so that it is not chained to the original


def save_traceback(error: BaseException, workspace: Path | None) -> str:
    """Writes an error's whole traceback, without passwords, to a private file of the workspace.

    Returns a sentence that names the file, or nothing if it cannot be written.
    """
    if workspace is None or not Workspace(workspace).is_writable():
        return ""
    text = without_passwords("".join(traceback.format_exception(error)))
    try:
        folder = Workspace(workspace).private_folder("errors")
        earlier = sorted(folder.glob("????????T??????Z-??????.txt"), reverse=True)
        for old in earlier[_TRACEBACKS_KEPT - 1 :]:
            old.unlink(missing_ok=True)
        file = folder / f"{new_id()}.txt"
        file.touch(0o600)
        file.write_text(text, encoding="utf-8", errors="backslashreplace")
    except (OSError, ClintopicsError):
        return ""
    return f" The whole traceback is in {file}; it may quote a note, so read it before sharing it."


def without_passwords(text: str) -> str:
    """Returns the text with the password of any address in it hidden."""
    return _PASSWORD.sub(r"\1\2(hidden)", text)


def _is_transient(error: BaseException) -> bool:
    stale_network_file = isinstance(error, OSError) and error.errno == errno.ESTALE
    return stale_network_file or isinstance(error, ConnectionError | TimeoutError)


def _describe(error: BaseException) -> str:
    """Says what went wrong without repeating the error's own message."""
    if isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY):
        return "out of memory. Lower shard_characters, corpus.max_words or the number of topics."
    if type(error).__name__ == "OutOfMemoryError":  # torch's
        return "the GPU is out of memory. Set tpm.backend=numba or device=cpu, or use fewer topics."
    if type(error).__module__.startswith(("httpx", "httpcore", "prefect")):
        return (
            f"Prefect's server did not answer, or refused a request ({type(error).__name__}). "
            "Check that it runs and that its disk is not full."
        )
    if any(sign in str(error) for sign in _SIGNS_OF_A_FULL_DISK):
        path = f" ({error.filename})" if isinstance(error, OSError) and error.filename else ""
        return (
            f"the disk is full{path}. Free some space, or lower nightly.keep_runs. "
            "The next run takes up the training where it stopped."
        )
    if isinstance(error, OSError) and error.strerror:
        path = error.filename or "no path given"
        return f"{error.strerror} ({path}). Check the disk and its permissions."
    if isinstance(error, UnicodeEncodeError) and sys.getfilesystemencoding() != "utf-8":
        return "the locale cannot write a file's name. Set PYTHONUTF8=1, or use a UTF-8 locale."
    frames = traceback.extract_tb(error.__traceback__)[1:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return (
        f"{type(error).__name__} at {places}. This is a fault in clintopics: please report it. "
        "Its message is withheld here."
    )
