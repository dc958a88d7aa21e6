"""Stops work that takes too long."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from clintopics.schemas.errors import StageError

_SECONDS_BETWEEN_TRIES = 30  # a library may swallow the error, so it is raised again and again


@contextmanager
def time_limit(seconds: float, message: str) -> Iterator[None]:
    """Raises StageError with the message inside the block once that time has passed.

    It uses the alarm signal, which interrupts even a call that is blocked. Only the main thread
    gets signals, so there is no limit in another. Nor is there one if `seconds` is 0, or if an
    enclosing limit runs out sooner.
    """
    enclosing_seconds, _ = signal.getitimer(signal.ITIMER_REAL)
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not seconds or not in_main_thread or 0 < enclosing_seconds < seconds:
        yield
        return

    has_run_out = False

    def interrupt(*_: object) -> None:
        nonlocal has_run_out
        has_run_out = True
        raise StageError(message)

    enclosing_handler = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds, _SECONDS_BETWEEN_TRIES)
    try:
        yield
    except BaseException:
        if has_run_out:  # a library may have turned the error into one of its own
            raise StageError(message) from None
        raise
    finally:
        seconds_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, enclosing_handler)
        if enclosing_seconds:
            still = enclosing_seconds - seconds + seconds_left
            signal.setitimer(signal.ITIMER_REAL, still, _SECONDS_BETWEEN_TRIES)
