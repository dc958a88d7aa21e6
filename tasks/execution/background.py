"""Runs small jobs beside a stage, such as telling a server how it is going."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

_SECONDS_TO_WAIT_AFTER_AN_ERROR = 10


def wait_briefly_for(job: Callable[[], None]) -> None:
    """Calls `job` in a thread, and leaves it behind if it hangs. It must catch its own errors."""
    thread = threading.Thread(target=job, daemon=True)
    thread.start()
    thread.join(_SECONDS_TO_WAIT_AFTER_AN_ERROR)


@contextmanager
def repeated(job: Callable[[], None], seconds: float) -> Iterator[None]:
    """Calls `job` in a thread: at once, then every so many seconds, and once more at the end.

    The job must catch its own errors. After an error in the block, such as Ctrl-C, its last call
    is given only a few seconds.
    """
    has_ended = threading.Event()

    def loop() -> None:
        job()
        while not has_ended.wait(seconds):
            job()
        job()

    # Prefect keeps the task that is running in a context variable.
    thread = threading.Thread(target=copy_context().run, args=[loop], daemon=True)
    thread.start()
    patience: float | None = _SECONDS_TO_WAIT_AFTER_AN_ERROR
    try:
        yield
        patience = None
    finally:
        has_ended.set()
        thread.join(patience)


@contextmanager
def one_behind() -> Iterator[Callable[..., None]]:
    """Yields a function that starts a job in a thread, once the job before it has ended.

    It is for writing one batch while the next is made. A job's error is raised by the next call,
    or at the end of the block.
    """
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(lambda: None)

        def start(job: Callable[..., Any], *arguments: Any, **options: Any) -> None:
            nonlocal running
            running.result()
            running = thread.submit(job, *arguments, **options)

        yield start
        running.result()
