"""Talks to a Dask cluster: checks its workers, places jobs on them, and waits for the results.

It uses Dask's client and not prefect-dask, so that the workers need no route to Prefect.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from time import monotonic
from typing import Any, TypeVar

from clintopics.schemas.errors import SettingsError, StageError

T = TypeVar("T")
Job = TypeVar("Job")

_CONNECT_SECONDS = 30
_SECONDS_BETWEEN_CHECKS = 5
_SECONDS_WITHOUT_WORKERS = 300  # in which a nanny or an autoscaler may bring them back
# These decide a worker's results, or what it can read of another machine's.
_COMPARED = ("clintopics", "numba", "numpy", "polars", "pyarrow", "pystemmer", "spacy", "torch")


@contextmanager
def dask_client(address: str) -> Iterator[Any]:
    """Yields a client of the scheduler. Raises SettingsError if there is none."""
    try:
        from distributed import Client
    except ImportError:
        raise SettingsError(
            "The setting cluster needs Dask: python -m pip install 'dask[distributed]'"
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError):
        raise SettingsError(
            f"No Dask scheduler answers at {address}. Start it, or leave cluster unset."
        ) from None
    with client:
        yield client


def check_versions(client: Any) -> None:
    """Raises SettingsError if a worker lacks a library, or has another version than we have."""
    for name in _COMPARED:
        ours = _release(metadata.version(name))
        for worker, theirs in client.run(metadata.version, name, on_error="return").items():
            if not isinstance(theirs, str) or _release(theirs) != ours:
                has = f"{name} {theirs}" if isinstance(theirs, str) else f"no {name}"
                raise SettingsError(
                    f"The worker {worker} has {has}, and this machine has {ours}. Install the "
                    "same versions on every machine."
                )


def map_on_cluster(client: Any, call: Callable[[Job], T], jobs: Sequence[Job]) -> Iterator[T]:
    """Yields each job's result, in order. A job whose worker dies moves to another."""
    futures = [client.submit(call, job, pure=False) for job in jobs]
    while futures:
        _wait(client, futures[:1])
        yield futures.pop(0).result()


def run_together(name: str, call: Callable[[Job], T], address: str, jobs: Sequence[Job]) -> list[T]:
    """Runs jobs that wait for each other, each on a worker of its own."""
    with dask_client(address) as client:
        if len(jobs) == 1:
            return list(map_on_cluster(client, call, jobs))
        workers = spread_over_machines(list(client.nthreads()))[: len(jobs)]
        if len(workers) < len(jobs):
            raise SettingsError(
                f"{name} needs {len(jobs)} workers, and the cluster has {len(workers)}. "
                "Start more, or lower the model's setting processes."
            )
        futures = [
            client.submit(call, job, workers=worker, pure=False)
            for job, worker in zip(jobs, workers, strict=True)
        ]
        _wait(client, futures, needed=workers)
        return list(client.gather(futures))


def spread_over_machines(workers: list[str]) -> list[str]:
    """Sorts workers' addresses so that each machine gives one before any gives a second."""
    taken: Counter[str] = Counter()
    turns = {}
    for worker in sorted(workers):
        machine = worker.rpartition(":")[0]
        taken[machine] += 1
        turns[worker] = taken[machine]
    return sorted(turns, key=turns.__getitem__)


def _wait(client: Any, futures: list[Any], needed: Sequence[str] = ()) -> None:
    """Waits until all futures are done, or one has failed.

    Dask itself would wait for ever for a worker. This raises StageError if one of the `needed`
    workers has gone, or if there has been none at all for some minutes.
    """
    last_had_workers = monotonic()
    while not any(future.status == "error" for future in futures):
        pending = [future for future in futures if not future.done()]
        if not pending:
            return
        with suppress(TimeoutError):
            pending[0].exception(_SECONDS_BETWEEN_CHECKS)  # waits, and fetches no result
            continue
        workers = client.nthreads()
        lost = [worker for worker in needed if worker not in workers]
        if lost:
            raise StageError(f"The worker {lost[0]} has gone. Start it, and run again to resume.")
        if workers:
            last_had_workers = monotonic()
        elif monotonic() - last_had_workers > _SECONDS_WITHOUT_WORKERS:
            raise StageError("The cluster has lost all its workers. Start some, and run again.")


def _release(version: str) -> str:
    """Drops the name of a build, such as torch's "+cpu"."""
    return version.partition("+")[0]
