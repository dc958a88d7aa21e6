"""The package as users install it, outside the checkout."""

import json
import shutil
import socket
import subprocess
import sys
import sysconfig
import urllib.request
import zipfile
from pathlib import Path

import pytest
from mlflow import MlflowClient

import clintopics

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
    return folder / "bin/clintopics"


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


def test_serve_starts_everything_prints_a_command_that_works_and_stops(
    command, small_config, tmp_path, ports
):
    options = [
        "--prefect-port",
        str(ports[0]),
        "--mlflow-port",
        str(ports[1]),
        "--cron",
        "5 3 29 2 *",
    ]
    serve = [command, "serve", "--json", "--set", "models=tpm", *options]
    with subprocess.Popen(serve, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            started = json.loads(process.stdout.readline())
            # This environment borrows Prefect, so it has no script of that name.
            words = started["command"].split()
            run = ["env", *words[:2], sys.executable, "-m", "prefect", *words[3:]]
            subprocess.run(run, cwd=tmp_path, check=True, timeout=600)
            query = "experiments/get-by-name?experiment_name=clintopics"
            address = f"{started['mlflow']}/api/2.0/mlflow/{query}"
            with urllib.request.urlopen(address) as response:
                assert json.load(response)["experiment"]["name"] == "clintopics"
        finally:
            process.terminate()
    assert process.returncode == 0
    assert started["cron"] == "5 3 29 2 *"
    assert set(clintopics.load(tmp_path / "workspace").topics["model"]) == {"tpm"}
    for port in ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


def test_serve_names_a_port_that_is_taken(cli, small_config, ports):
    with socket.create_server(("127.0.0.1", ports[1])):
        result = cli("serve", "--prefect-port", ports[0], "--mlflow-port", ports[1], status=2)
    assert "--mlflow-port" in result.stderr
