"""The package as users install it, outside the checkout."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import urllib.request
import zipfile
from functools import partial
from pathlib import Path

import pytest
from mlflow import MlflowClient

import clintopics
from clintopics.tasks.monitoring.attempts import read_attempts
from clintopics.tasks.workspace.workspace import Workspace

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
FOLDERS = {"src/clintopics": "clintopics"} | {
    name: f"clintopics/{name}" for name in ("flows", "models", "schemas", "tasks")
}
UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        leftovers = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / folder, source / folder, symlinks=True, ignore=leftovers)
    for file in ("pyproject.toml", "README.md", "prefect.yaml"):
        shutil.copy(CHECKOUT / file, source)
    subprocess.run(
        [*UV, "build", "--no-build-isolation", "--python", sys.executable], cwd=source, check=True
    )
    return next((source / "dist").glob("*.whl"))


@pytest.fixture(scope="module")
def command(wheel, tmp_path_factory):
    """An environment with the wheel, which borrows only the dependencies of this one."""
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([*UV, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*UV, "pip", "install", "--no-deps", "--python", folder, wheel], check=True)
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    borrow_compiled_kernels(packages / "clintopics/models")
    return folder / "bin/clintopics"


def borrow_compiled_kernels(installed):
    """Spares a minute of compiling. numba trusts a cache only if the source has the same time."""
    for cached in (CHECKOUT / "models").rglob("*.nb[ic]"):
        copy = installed / cached.relative_to(CHECKOUT / "models")
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(cached, copy)
    for source in (CHECKOUT / "models").rglob("*.py"):
        copy = installed / source.relative_to(CHECKOUT / "models")
        os.utime(copy, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))


def test_the_wheel_holds_every_source_and_data_file(wheel):
    expected = {
        f"{installed}/{path.relative_to(CHECKOUT / folder)}"
        for folder, installed in FOLDERS.items()
        for path in (CHECKOUT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("clintopics/")} == expected


def test_the_demo_runs_with_no_server(command, tmp_path):
    result = subprocess.run(
        [command, "demo"], cwd=tmp_path, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stderr
    for expected in (
        "synthetic notes",
        "catheterization",
        "test_perplexity",
        "demo-workspace/latest",
    ):
        assert expected in result.stdout
    assert "Traceback" not in result.stderr
    assert "ERROR" not in result.stderr
    assert len(clintopics.load(tmp_path / "demo-workspace").notes) == 1200
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    assert (
        len(client.search_runs([client.get_experiment_by_name("clintopics-demo").experiment_id]))
        == 3
    )


def test_serve_survives_kills_behind_a_proxy_and_a_login(
    command, small_config, tmp_path, ports, inbox, survivors
):
    """It is killed in the middle of training, once with each signal, and started again."""
    proxy = socket.create_server(("127.0.0.1", 0))  # it never answers
    environment = os.environ | {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_SERVER_API_AUTH_STRING": "admin:Zq7login",
        "http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}",
        "no_proxy": "",
        "NO_PROXY": "",
    }
    options = [
        "--prefect-port",
        str(ports[0]),
        "--mlflow-port",
        str(ports[1]),
        "--cron",
        "5 3 29 2 *",
    ]
    given = ["--set", "models=tpm", "--set", f"notify.urls={inbox.url}"]
    serve = [command, "serve", "--json", *given, *options]
    popen = partial(subprocess.Popen, cwd=tmp_path, env=environment, text=True)

    def retrain(started, *more):
        """Types the printed command. This environment borrows Prefect, so it has no such script."""
        words = started["command"].split()
        login = "PREFECT_API_AUTH_STRING=admin:Zq7login"
        return ["env", login, *words[:3], sys.executable, "-m", "prefect", *words[4:], *more]

    for seed, how in enumerate([signal.SIGKILL, signal.SIGTERM]):
        with popen(serve, stdout=subprocess.PIPE) as process:
            try:
                endless = {
                    "models": "tpm",
                    "tpm.iterations": 10**7,
                    "tpm.tolerance": 0,
                    "seed": seed,
                }
                run = retrain(
                    json.loads(process.stdout.readline()), "-p", f"overrides={json.dumps(endless)}"
                )
                earlier = set(tmp_path.glob("workspace/checkpoints/*"))
                run.remove("--watch")
                assert popen(run).wait() == 0
                deadline = time.monotonic() + 300
                while not set(tmp_path.glob("workspace/checkpoints/*")) - earlier:
                    assert time.monotonic() < deadline
                    time.sleep(0.2)
            finally:
                process.send_signal(how)
        assert survivors() == []

    with proxy, popen(serve, stdout=subprocess.PIPE) as process:
        try:
            started = json.loads(process.stdout.readline())
            assert popen(retrain(started, "--watch-interval=1")).wait(400) == 0
            query = "experiments/get-by-name?experiment_name=clintopics"
            with urllib.request.urlopen(f"{started['mlflow']}/api/2.0/mlflow/{query}") as response:
                assert json.load(response)["experiment"]["name"] == "clintopics"
        finally:
            process.terminate()
    assert (process.returncode, survivors()) == (0, [])
    assert started["cron"] == "5 3 29 2 *"
    assert set(clintopics.load(tmp_path / "workspace").topics["model"]) == {"tpm"}
    attempts = read_attempts(Workspace(tmp_path / "workspace"))
    assert [attempt.status for attempt in attempts] == ["killed", "killed", "promoted"]
    parents = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db").search_runs(
        ["1"], "tags.status != ''"
    )
    assert [run.info.status for run in parents] == ["FINISHED", "KILLED", "KILLED"]
    assert started["mlflow_runs"].startswith(f"{started['mlflow']}/#/experiments/1/runs?")
    assert inbox.kinds() == ["failure", "failure", "success"]
    assert not [*tmp_path.glob("workspace/staging/*"), *tmp_path.glob("workspace/handover/*")]
    stored = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not [file for file in stored if b"Xk4secret" in file.read_bytes()]


def test_serve_names_a_port_that_is_taken(cli, small_config, ports):
    with socket.create_server(("127.0.0.1", ports[1])):
        result = cli("serve", "--prefect-port", ports[0], "--mlflow-port", ports[1], status=2)
    assert "--mlflow-port" in result.stderr
