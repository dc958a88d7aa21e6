"""A real Dask scheduler and two worker processes on 127.0.0.1."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest
from distributed import Client
from polars.testing import assert_frame_equal

import clintopics
from clintopics.tasks.execution import cluster as dask_jobs

pytestmark = pytest.mark.slow

SETTINGS = ["-s", "shard_characters=10000", "-s", "threads=2"]


@pytest.fixture
def cluster(ports, tmp_path):
    address = f"tcp://127.0.0.1:{ports[0]}"
    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "dask.log").open("wb"))

        loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}

        def start(*arguments):
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *map(str, arguments), *local]
            process = subprocess.Popen(command, cwd=tmp_path, env=loopback, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", ports[0])
        options = ["--nthreads", 1, "--no-nanny", "--memory-limit", 0]
        workers = [start("worker", address, *options) for _ in range(2)]
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


def test_the_tables_equal_a_local_runs_though_a_worker_is_killed(
    cluster, prefect, cli, small_config, tmp_path
):
    address, workers = cluster

    def run(workspace, *arguments):
        cli("run", "-w", workspace, *SETTINGS, *arguments, env=prefect.environment)
        return clintopics.load(tmp_path / workspace)

    def kill_midway():
        for _ in range(12_000):
            if list(tmp_path.glob("spread/staging/*/mentions/*")):
                return workers[0].kill()
            time.sleep(0.025)
        return None

    both = run(
        "both", "-s", f"cluster={address}", "-s", "models=metrnn", "-s", "metrnn.processes=2"
    )
    local = run("local")
    perplexities = [
        r.manifest["models"]["metrnn"]["metrics"]["valid_perplexity"] for r in (both, local)
    ]
    assert perplexities[0] == pytest.approx(perplexities[1], rel=0.05)

    threading.Thread(target=kill_midway, daemon=True).start()
    spread = run("spread", "-s", f"cluster={address}")
    assert workers[0].poll() is not None
    assert spread.tables == local.tables
    for table in local.tables:
        frames = [getattr(r, table).drop("run_id") for r in (spread, local)]
        if table == "metrics":
            frames = [frame.remove(frame["metric"].str.contains("second")) for frame in frames]
        assert_frame_equal(*frames, check_exact=True)
    assert "SYN-" not in (tmp_path / "dask.log").read_text()


def test_each_machine_gives_a_worker_before_any_gives_a_second():
    workers = ["tcp://a:1", "tcp://a:2", "tcp://a:3", "tcp://b:1", "tcp://c:1", "tcp://c:2"]
    machines = [worker[6] for worker in dask_jobs.spread_over_machines(workers)]
    assert "".join(machines) == "abcaca"


def test_other_versions_are_refused_and_lost_workers_are_not_waited_for(cluster, monkeypatch):
    address, workers = cluster
    monkeypatch.setattr(dask_jobs, "_SECONDS_BETWEEN_CHECKS", 0.05)
    monkeypatch.setattr(dask_jobs, "_SECONDS_WITHOUT_WORKERS", 0.2)
    with dask_jobs.dask_client(address) as client:
        dask_jobs.check_versions(client)
        with monkeypatch.context() as patch:
            patch.setattr(dask_jobs, "_release", lambda _: object())  # equal to no other
            with pytest.raises(clintopics.SettingsError, match="Install the same versions"):
                dask_jobs.check_versions(client)

        assert list(dask_jobs.map_on_cluster(client, abs, [-1, -2])) == [1, 2]
        for worker in workers:
            worker.kill()
            worker.wait()
        with pytest.raises(clintopics.StageError, match="lost all its workers"):
            list(dask_jobs.map_on_cluster(client, abs, [-1]))


def test_jobs_that_need_a_lost_worker_fail(cluster, monkeypatch):
    address, workers = cluster
    monkeypatch.setattr(dask_jobs, "_SECONDS_BETWEEN_CHECKS", 0.05)

    def kill_when_busy():
        with dask_jobs.dask_client(address) as client:
            while not all(client.processing().values()):
                time.sleep(0.05)
        workers[0].kill()

    threading.Thread(target=kill_when_busy, daemon=True).start()
    with pytest.raises(clintopics.StageError, match="has gone"):
        dask_jobs.run_together("train", time.sleep, address, [60, 60])


def test_a_worker_cuts_each_corpus_of_a_comparison_by_its_own_vocabulary(
    cluster, prefect, cli, small_config
):
    address, _ = cluster

    def perplexities(workspace, *arguments):
        options = ["--grid", "corpus.max_words=40,400", "-s", "models=tpm", "-w", workspace]
        printed = cli("compare", *options, *SETTINGS, *arguments, "-j", env=prefect.environment)
        return re.findall(r'perplexity\w*": ([\d.]+)', printed.stdout)

    local = perplexities("local")
    assert len(set(local)) > 1
    assert perplexities("spread", "-s", f"cluster={address}") == local
