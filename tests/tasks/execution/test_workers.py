import ctypes
import os
import signal

import pytest

from clintopics import StageError
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.execution import workers
from clintopics.tasks.execution.runtime import thread_count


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
