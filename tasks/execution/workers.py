"""Spreads a stage's work over this machine's cores, or over a Dask cluster.

A job reads and writes the run's folder, and may be run twice if its worker dies.
"""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import loky

from clintopics.schemas.errors import SettingsError, StageError
from clintopics.schemas.settings import InputSettings, NotifySettings, Settings
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.cluster import (
    check_versions,
    dask_client,
    map_on_cluster,
    run_together,
)
from clintopics.tasks.execution.guardian import guarded_variables
from clintopics.tasks.execution.progress import log, progress
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.execution.runtime import check_device, thread_count

T = TypeVar("T")
Job = TypeVar("Job")

_SHARDS_PER_PROCESS = 2  # a process takes about as long to start as a shard takes to read
_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
_TALK_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK}
_ONE_THREAD = {"POLARS_MAX_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def map_shards(
    name: str,
    work: Callable[[RunContext, Job], T],
    context: RunContext,
    jobs: Sequence[Job],
    *,
    in_threads: bool = False,
) -> list[T]:
    """Calls `work(context, job)` for each job, in parallel, and returns the results in order.

    `work` must be a function that a worker can import. `name` is shown with the progress. Without a
    cluster it runs in processes, or else `in_threads`, which suits work that is mostly in Polars.
    """
    return list(iterate_shards(name, work, context, jobs, in_threads=in_threads))


def iterate_shards(
    name: str,
    work: Callable[[RunContext, Job], T],
    context: RunContext,
    jobs: Sequence[Job],
    *,
    in_threads: bool = False,
) -> Iterator[T]:
    """Does as `map_shards`, but yields the results, for those too large to hold all at once."""
    call = _job_function(name, work, context)
    threads = thread_count(context.settings)
    if in_threads and not context.settings.cluster:
        yield from map_in_threads(name, call, jobs, threads)
        return
    processes = min(threads, len(jobs) // _SHARDS_PER_PROCESS)
    with progress(name) as show, _parallel_map(context.settings, processes) as parallel_map:
        for done, result in enumerate(parallel_map(call, jobs), 1):
            yield result
            show(done / len(jobs), "")


def map_in_threads(
    name: str, work: Callable[[Job], T], jobs: Sequence[Job], threads: int
) -> Iterator[T]:
    """Yields `work(job)` for each job, in order. It is for work that mostly releases the GIL."""
    with progress(name) as show, _thread_pool(threads) as pool:
        for done, result in enumerate(pool.map(work, jobs), 1):
            yield result
            show(done / len(jobs), "")


def run_distributed(
    name: str, work: Callable[[RunContext, Job], T], context: RunContext, jobs: Sequence[Job]
) -> list[T]:
    """Runs jobs that wait for each other, each on a process or worker of its own.

    A single job runs in this process, or on any worker of the cluster.
    """
    call = _job_function(name, work, context)
    if context.settings.cluster:
        return run_together(name, call, context.settings.cluster, jobs)
    if len(jobs) == 1:
        return [call(jobs[0])]
    with _process_pool(len(jobs), _TALK_ON_LOOPBACK) as pool:
        futures = [pool.submit(call, job) for job in jobs]
        for future in as_completed(futures):
            future.result()  # raises at once, or the others would wait for the one that failed
        return [future.result() for future in futures]


def stop_if_abandoned(context: RunContext) -> None:
    """Raises StageError on a Dask worker whose flow has gone, since Dask cannot stop a job."""
    if not context.settings.cluster:
        return
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled":
        raise StageError("The run that began this work has ended.")


def check_cluster(settings: Settings) -> None:
    """Raises SettingsError unless each worker has our versions, the workspace and the device."""
    if not settings.cluster:
        return
    with dask_client(settings.cluster) as client:
        check_versions(client)
        sees_workspace = client.run(Path.is_dir, settings.workspace / "staging")
        client.run(check_device, _without_secrets(settings))
    if not sees_workspace:
        raise SettingsError(f"The cluster at {settings.cluster} has no workers. Start some.")
    for worker, sees in sees_workspace.items():
        if not sees:
            raise SettingsError(
                f"The worker {worker} cannot see {settings.workspace}. Mount it at the same path, "
                "and run the workers as its owner."
            )
    log.info("cluster: %d worker(s) at %s", len(sees_workspace), settings.cluster)


def _job_function(
    name: str, work: Callable[[RunContext, Job], T], context: RunContext
) -> Callable[[Job], T]:
    """Returns `work` as a function of the job alone, which can be sent to a worker."""
    for_workers = context.replace(settings=_without_secrets(context.settings))
    return partial(_run_job, name, work, for_workers)


def _run_job(name: str, work: Callable[[RunContext, Job], T], context: RunContext, job: Job) -> T:
    """Runs one job. Its errors are redacted on the worker, because Dask logs them there."""
    return redact_errors(name, partial(work, context, job), context.settings.workspace)


def _without_secrets(settings: Settings) -> Settings:
    """Drops the settings that may hold a password or a query. No worker needs them."""
    return settings.model_copy(update={"input": InputSettings(), "notify": NotifySettings()})


@contextmanager
def _parallel_map(settings: Settings, processes: int) -> Iterator[Any]:
    """Yields a function like `map`: the cluster's, a process pool's, or the built-in one."""
    if settings.cluster:
        with dask_client(settings.cluster) as client:
            yield partial(map_on_cluster, client)
    elif processes < 2:
        yield map
    else:
        with _process_pool(processes, _ONE_THREAD) as pool:
            yield pool.map


@contextmanager
def _thread_pool(count: int) -> Iterator[Executor]:
    """Yields a pool that, after an error or Ctrl-C, finishes only the jobs that have begun."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _process_pool(count: int, environment: dict[str, str]) -> Iterator[Executor]:
    """Yields a loky pool, which unlike multiprocessing does not run the user's script again."""
    # loky replaces a process whose caches of words have grown large, which is as it should be.
    warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
    pool = loky.ProcessPoolExecutor(count, env=environment | guarded_variables())
    try:
        yield pool
    except loky.BrokenProcessPool as error:
        raise _explain_death(error) from None
    finally:
        pool.shutdown(kill_workers=True)


def _explain_death(error: Exception) -> Exception:
    """Returns an error that says how a pool's process ended, which loky lists in its message."""
    exit_codes = re.search(r"exit codes of the workers are \{(.+?)\}", str(error))
    if not exit_codes:
        return error
    if "SIGKILL" in exit_codes[1]:
        return StageError(
            "One of the run's processes was killed by SIGKILL, as the system does when it is out "
            "of memory. Lower threads, shard_characters, corpus.max_words or the number of topics."
        )
    return StageError(
        f"One of the run's processes ended with {exit_codes[1]}. Unless someone stopped it, a "
        "library has crashed. Run again with --set threads=1, and report it if it recurs."
    )
