"""Spreads a stage's work over this machine's cores, or over a Dask cluster.

A job reads and writes the run's folder, and may be run twice if its worker dies.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import InputSettings, Settings
from clintopics.tasks.execution.progress import log, progress
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.execution.runtime import check_device
from clintopics.tasks.workspace.run_folder import RunFolder

T = TypeVar("T")
Job = TypeVar("Job")

_SHARDS_A_PROCESS = 2  # a process takes about as long to start as a shard to read
_CONNECT_SECONDS = 30
_LOOPBACK = dict.fromkeys(
    ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo" if sys.platform == "linux" else "lo0"
)
_ONE_THREAD = dict.fromkeys(["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def over_shards(
    name: str,
    work: Callable[[RunFolder, Settings, Job], T],
    run: RunFolder,
    settings: Settings,
    jobs: Sequence[Job],
) -> Iterator[T]:
    """The results, in order. `work` must be importable."""
    call = partial(_guarded_job, name, work, run, _for_workers(settings))
    processes = min(settings.thread_count(), len(jobs) // _SHARDS_A_PROCESS)
    with progress(name) as report, _mapper(settings, processes) as spread:
        for done, result in enumerate(spread(call, jobs), 1):
            yield result
            report(done / len(jobs), "")


def together(
    name: str,
    work: Callable[[RunFolder, Settings, Job], T],
    run: RunFolder,
    settings: Settings,
    jobs: Sequence[Job],
) -> list[T]:
    """For jobs that wait for each other, so that each needs a process or worker at once."""
    call = partial(_guarded_job, name, work, run, _for_workers(settings))
    if settings.cluster:
        with _client(settings.cluster) as client:
            # One job may go anywhere, and moves if its worker dies.
            places: list[Any] = [None] if len(jobs) == 1 else sorted(client.nthreads())
            if len(places) < len(jobs):
                raise SettingsError(
                    f"{name} needs {len(jobs)} workers, and the cluster has {len(places)}. "
                    "Start more, or lower the model's setting processes."
                )
            pairs = zip(jobs, places, strict=False)
            futures = [client.submit(call, job, workers=place, pure=False) for job, place in pairs]
            return list(client.gather(futures))
    if len(jobs) == 1:
        return [call(jobs[0])]
    with _processes(len(jobs), _LOOPBACK) as pool:
        started = [pool.submit(call, job) for job in jobs]
        for future in as_completed(started):  # the others wait for one that has failed
            future.result()
        return [future.result() for future in started]


def check_cluster(settings: Settings) -> None:
    if not settings.cluster:
        return
    with _client(settings.cluster) as client:
        seen = client.run(Path.is_dir, settings.workspace / "staging")
        client.run(check_device, _for_workers(settings))
    if not seen:
        raise SettingsError(f"The cluster at {settings.cluster} has no workers. Start some.")
    if blind := [worker for worker, found in seen.items() if not found]:
        raise SettingsError(
            f"The worker {blind[0]} cannot see {settings.workspace}. Mount it at the same path, "
            "and run the workers as its owner."
        )
    log.info("cluster: %d worker(s) at %s", len(seen), settings.cluster)


def _guarded_job(
    name: str,
    work: Callable[[RunFolder, Settings, Job], T],
    run: RunFolder,
    settings: Settings,
    job: Job,
) -> T:
    """Dask logs a failed job's error and arguments."""
    return redact_errors(name, partial(work, run, settings, job))


def _for_workers(settings: Settings) -> Settings:
    """Workers never read the input, whose settings may hold a password or a query."""
    return settings.model_copy(update={"input": InputSettings()})


@contextmanager
def _mapper(settings: Settings, processes: int) -> Iterator[Any]:
    if settings.cluster:
        with _client(settings.cluster) as client:
            yield client.get_executor(pure=False).map
    elif processes < 2:
        yield map
    else:
        with _processes(processes, _ONE_THREAD) as pool:
            yield pool.map


@contextmanager
def _processes(count: int, environment: dict[str, str]) -> Iterator[Executor]:
    import loky  # unlike multiprocessing, it does not run the user's script again

    # It replaces a process whose caches of words have grown large, which is as it should be.
    warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
    pool = loky.ProcessPoolExecutor(count, env=environment)
    try:
        yield pool
    except loky.BrokenProcessPool:
        raise MemoryError from None  # what usually kills a process
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def _client(address: str) -> Iterator[Any]:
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
