import ctypes
import os
import signal
import time

import pytest
from distributed import Client, LocalCluster

from clintopics import StageError
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution import workers
from clintopics.tasks.execution.runtime import thread_count
from clintopics.tasks.workspace.run_folder import RunFolder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("death", "cause"),
    [((signal.raise_signal, signal.SIGKILL), "out of memory"), ((ctypes.string_at, 0), "SIGSEGV")],
)
def test_a_process_that_dies_is_explained_by_how_it_died(death, cause):
    with pytest.raises(StageError, match=cause), workers._process_pool(1, {}) as pool:
        pool.submit(*death).result()


def test_the_cores_are_those_that_this_process_may_use(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert thread_count(load_settings()) <= len(os.sched_getaffinity(0)) < 65


@pytest.mark.slow
def test_a_job_on_a_cluster_stops_when_its_flow_has_gone(tmp_path):
    context = RunContext(load_settings(None, {"cluster": "any"}), RunFolder(tmp_path))

    def train():
        with pytest.raises(StageError, match="has ended"):
            for _ in range(600):
                workers.stop_if_abandoned(context)
                (tmp_path / "started").touch()
                time.sleep(0.05)
        (tmp_path / "stopped").touch()

    def appears(name):
        return any((tmp_path / name).exists() or time.sleep(0.05) for _ in range(400))

    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **local) as cluster:
        with Client(cluster, set_as_default=False) as client:
            future = client.submit(train)
            assert appears("started")
            assert not future.done()
        assert appears("stopped")
