"""Starts a Prefect server, a worker with the deployments, and the MLflow UI; and stops them."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import yaml

from clintopics.schemas.errors import SettingsError, StageError
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.loading import PRIVATE_SETTINGS_VARIABLE
from clintopics.tasks.config.mlflow_store import tracking_uri
from clintopics.tasks.config.options import flat_values, is_private
from clintopics.tasks.config.privacy import password_environment
from clintopics.tasks.config.writing import to_toml
from clintopics.tasks.execution.progress import log
from clintopics.tasks.workspace.workspace import Workspace

HOST = "127.0.0.1"
_START_SECONDS = 240
_STOP_SECONDS = 20
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Addresses:
    prefect: str
    mlflow: str
    cron: str
    logs: Path


class Services:
    def __init__(self, folder: Path, environment: dict[str, str], stack: ExitStack) -> None:
        self._folder, self._environment, self._stack = folder, environment, stack
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *command: str) -> None:
        with self._log(name).open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its own children can be stopped with it
            )
        self._stack.callback(_stop, process)
        self._running[name] = process

    def complete(self, name: str, *command: str) -> None:
        self.start(name, *command)
        if self._running.pop(name).wait():
            raise StageError(f"The {name} failed. Its output is in {self._log(name)}.")

    def wait_for(self, name: str, url: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(url):
            self.check()
            if time.monotonic() > deadline:
                raise StageError(f"The {name} did not start. Its output is in {self._log(name)}.")
            time.sleep(0.5)

    def check(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                raise StageError(f"The {name} stopped. Its output is in {self._log(name)}.")

    def _log(self, name: str) -> Path:
        return self._folder / f"{name.lower().replace(' ', '-')}.log"


def serve(
    config: Path,
    settings: Settings,
    overridden: set[str],
    *,
    prefect_port: int,
    mlflow_port: int,
    cron: str | None,
    ready: Callable[[Addresses], None],
) -> None:
    """Returns on Ctrl-C or SIGTERM. `overridden` are the keys given on the command line."""
    _check_ports({"--prefect-port": prefect_port, "--mlflow-port": mlflow_port})
    folder = Workspace(settings.workspace).private_folder("serve")
    # Prefect stores a deployment's parameters, so private settings reach the worker by a file.
    private = set(filter(is_private, overridden))
    private_file = folder / "private-settings.toml"
    private_file.touch(0o600)
    private_file.write_text(to_toml(settings, private), encoding="utf-8")
    values = flat_values(settings)
    overrides = {key: values[key] for key in sorted(overridden - private)}
    schedule, pool = _write_deployment(folder, overrides, cron)
    from clintopics.tasks.tracking.store import check_store  # imports MLflow

    check_store(settings)
    prefect, mlflow = f"http://{HOST}:{prefect_port}", f"http://{HOST}:{mlflow_port}"
    environment = (
        os.environ
        | password_environment(settings.input)
        | {
            "CLINTOPICS_CONFIG": str(config.absolute()),
            PRIVATE_SETTINGS_VARIABLE: str(private_file),
            "PREFECT_API_URL": f"{prefect}/api",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # its job runners take 2 GB
        }
    )
    if environment.get("MLFLOW_TRACKING_URI"):
        environment["MLFLOW_TRACKING_URI"] = tracking_uri(settings.tracking)
    remote = tracking_uri(settings.tracking).startswith(("http:", "https:"))
    with suppress(KeyboardInterrupt), _signals_interrupt(), ExitStack() as stack:
        services = Services(folder, environment, stack)
        log.info("starting the Prefect server and the MLflow UI")
        services.start(
            "Prefect server",
            "prefect",
            "server",
            "start",
            "--host",
            HOST,
            "--port",
            str(prefect_port),
        )
        if not remote:
            environment["MLFLOW_BACKEND_STORE_URI"] = tracking_uri(settings.tracking)
            services.start(
                "MLflow UI",
                "mlflow",
                "ui",
                "--host",
                HOST,
                "--port",
                str(mlflow_port),
                "--workers",
                "1",
            )
        services.wait_for("Prefect server", f"{prefect}/api/health")
        # The worker creates its pool. `prefect work-pool create` would call out to GitHub.
        log.info("starting the worker")
        services.start("worker", "prefect", "worker", "start", "--pool", pool, "--type", "process")
        services.wait_for("worker", f"{prefect}/api/work_pools/{pool}")
        services.complete("deployment", "prefect", "--no-prompt", "deploy", "--all")
        if not remote:
            services.wait_for("MLflow UI", f"{mlflow}/health")
        ready(
            Addresses(
                prefect, "the server of MLFLOW_TRACKING_URI" if remote else mlflow, schedule, folder
            )
        )
        while True:
            services.check()
            time.sleep(1)


def _write_deployment(
    folder: Path, overrides: dict[str, object], cron: str | None
) -> tuple[str, str]:
    """Copies prefect.yaml with the user's choices; returns its schedule and its work pool."""
    project = yaml.safe_load(files("clintopics.flows").joinpath("prefect.yaml").read_text("utf-8"))
    for each in project["deployments"]:
        each["parameters"]["overrides"] = overrides
    deployment = project["deployments"][0]
    schedule = deployment["schedules"][0]
    schedule["cron"] = cron or schedule["cron"]
    if len(schedule["cron"].split()) != 5:
        raise SettingsError(f"--cron takes five fields, such as '30 1 * * *', not {cron!r}.")
    (folder / "prefect.yaml").write_text(yaml.safe_dump(project), encoding="utf-8")
    return schedule["cron"], deployment["work_pool"]["name"]


def _check_ports(ports: dict[str, int]) -> None:
    with ExitStack() as stack:
        for option, port in ports.items():
            probe = stack.enter_context(socket.socket())
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((HOST, port))
                probe.listen()
            except OSError as error:
                raise SettingsError(
                    f"Cannot listen on {HOST}:{port}: {error.strerror}. "
                    f"Stop what is running there, or choose another port with {option}."
                ) from None


def _answers(url: str) -> bool:
    try:
        with _NO_PROXY.open(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """The first signal to stop interrupts; later ones must not cut the stopping short."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() == 0:
        return
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
