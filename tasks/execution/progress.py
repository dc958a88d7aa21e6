"""Progress with the time left: a bar on a terminal, and now and then a line in a log."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.tasks.workspace.run_folder import RunFolder

log = logging.getLogger("clintopics")

T = TypeVar("T")
Report = Callable[[float, str], None]  # the share done, and a remark

_SECONDS_BETWEEN_LINES = 20


@contextmanager
def progress(name: str) -> Iterator[Report]:
    console = Console(stderr=True)
    columns = TextColumn(name), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    hidden = not console.is_terminal or not log.isEnabledFor(logging.INFO)
    bar = Progress(*columns, console=console, transient=True, disable=hidden)
    task = bar.add_task("", total=1.0)
    logged = monotonic()
    first: list[float] = []  # the time and share of the first step, which may have been compiling

    def report(share: float, remark: str) -> None:
        nonlocal logged
        now = monotonic()
        if share and not first:
            first.extend([now, share])
        left = ""
        if first and share > first[1]:
            left = f"about {duration((now - first[0]) * (1 - share) / (share - first[1]))} left"
        status = ", ".join(filter(None, [remark, left]))
        bar.update(task, completed=share, description=status)
        if hidden and now - logged >= _SECONDS_BETWEEN_LINES:
            log.info("%s: %s", name, ", ".join(filter(None, [f"{share:.0%}", status])))
            logged = now

    with bar:
        yield report


def warn(run: RunFolder, warnings: list[str]) -> None:
    """Said at once, while the run can still be stopped, and kept for the manifest."""
    run.update_manifest(ManifestUpdate(warnings=warnings))
    for warning in warnings:
        log.warning("Warning: %s", warning)


def tracked(name: str, items: Sequence[T]) -> Iterator[T]:
    with progress(name) as report:
        for done, item in enumerate(items, 1):
            yield item
            report(done / len(items), "")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
