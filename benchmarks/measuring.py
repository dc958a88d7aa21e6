"""Time and memory."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil


@dataclass
class Usage:
    seconds: float = 0.0
    gigabytes: float = 0.0


@contextmanager
def usage() -> Iterator[Usage]:
    """Peak memory is that of all this process's children together, shared pages counted once."""
    found, done, started = Usage(), threading.Event(), time.perf_counter()

    def watch() -> None:
        while not done.wait(0.5):
            with suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                held = sum(member.memory_full_info().pss for member in family)
                found.gigabytes = max(found.gigabytes, held / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield found
    finally:
        done.set()
        found.seconds = time.perf_counter() - started


def in_turns(rivals: dict[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each one's seconds in each round, so that a change in the machine's speed meets them all."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, work in rivals.items():
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    return seconds
