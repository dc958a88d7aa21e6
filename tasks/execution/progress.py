"""Shows progress with the time left: a bar on a terminal, and now and then a line in a log."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

log = logging.getLogger("clintopics")

T = TypeVar("T")
ShowProgress = Callable[[float, str], None]  # takes the share done, and a remark

_SECONDS_BETWEEN_LINES = 20


@contextmanager
def progress(name: str) -> Iterator[ShowProgress]:
    """Yields a function to call whenever the work called `name` has advanced."""
    console = Console(stderr=True)
    has_bar = console.is_terminal and log.isEnabledFor(logging.INFO)
    # rich measures speed from the first update on, so time spent compiling does not count.
    bar = Progress(
        TextColumn(name),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        disable=not has_bar,
        speed_estimate_period=math.inf,
        get_time=monotonic,
    )
    task = bar.add_task("", total=1.0)
    last_line = monotonic()

    def show(share: float, remark: str) -> None:
        nonlocal last_line
        bar.update(task, completed=share)
        details = [remark] if remark else []
        seconds_left = bar.tasks[0].time_remaining
        if seconds_left:
            details.append(f"about {duration(seconds_left)} left")
        bar.update(task, description=", ".join(details))
        if not has_bar and monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            log.info("%s: %s", name, ", ".join([f"{share:.0%}", *details]))
            last_line = monotonic()

    with bar:
        yield show


def with_progress(name: str, items: Sequence[T]) -> Iterator[T]:
    """Yields the items, and shows how many are done."""
    with progress(name) as show:
        for done, item in enumerate(items, 1):
            yield item
            show(done / len(items), "")


def duration(seconds: float) -> str:
    """Words a time roughly, such as "40 s" or "12 min"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
