"""Runs a Prefect server, a worker with our deployments, and the MLflow UI, until it is stopped.

Each of these services is a process of its own, with a log in the workspace's folder `serve`.
"""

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
from typing import Any, NamedTuple

import yaml

from clintopics.schemas.errors import SettingsError, StageError
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.loading import PRIVATE_SETTINGS_VARIABLE
from clintopics.tasks.config.mlflow_store import tracking_uri
from clintopics.tasks.config.options import flat_values, is_private
from clintopics.tasks.config.privacy import password_environment
from clintopics.tasks.config.writing import to_toml
from clintopics.tasks.execution.progress import log
from clintopics.tasks.workspace.workspace import Workspace, scratch_folder

_HOST = "127.0.0.1"
_START_SECONDS = 240
_STOP_SECONDS = 20
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CRON_FIELDS = 5
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Serving:
    """What a user needs to know once all services are up. `serve --json` prints these fields."""

    prefect: str  # the address of its UI
    mlflow: str  # likewise
    cron: str  # the schedule of nightly-retrain
    logs: Path


class _Deployment(NamedTuple):
    cron: str
    work_pool: str


def serve_until_stopped(
    config: Path,
    settings: Settings,
    *,
    overridden: set[str],
    prefect_port: int,
    mlflow_port: int,
    cron: str | None,
    on_ready: Callable[[Serving], None],
) -> None:
    """Starts the services, and stops them on Ctrl-C, SIGTERM or SIGHUP, or when one of them ends.

    Args:
        config: The settings file, which each flow run reads anew.
        settings: That file's settings, with the overrides applied.
        overridden: The keys of the settings that were given on the command line.
        prefect_port: The port of the Prefect server.
        mlflow_port: The port of the MLflow UI.
        cron: The schedule, or None for that of prefect.yaml.
        on_ready: Called once, when all services answer.
    """
    _check_ports({"--prefect-port": prefect_port, "--mlflow-port": mlflow_port})
    folder = Workspace(settings.workspace).private_folder("serve")
    deployment = _write_deployments(folder, _public_overrides(settings, overridden), cron)
    _check_mlflow_store(settings)

    prefect_url = _url(prefect_port)
    has_own_mlflow_server = tracking_uri(settings.tracking).startswith(("http:", "https:"))
    with (
        _until_stop_signal(),
        _private_overrides_file(settings, overridden) as private_file,
        ExitStack() as on_exit,
    ):
        environment = _environment(config, settings, private_file, prefect_url)
        services = Services(folder, environment, on_exit)

        log.info("starting the Prefect server and the MLflow UI")
        _start_prefect_server(services, prefect_port)
        if not has_own_mlflow_server:
            _start_mlflow_ui(services, mlflow_port, settings)
        services.wait_for("Prefect server", f"{prefect_url}/api/health")

        log.info("starting the worker")
        _start_worker(services, deployment.work_pool, prefect_url)
        services.run_to_end("deployment", ["prefect", "--no-prompt", "deploy", "--all"])

        if has_own_mlflow_server:
            mlflow_url = "the server of MLFLOW_TRACKING_URI"
        else:
            mlflow_url = _url(mlflow_port)
            services.wait_for("MLflow UI", f"{mlflow_url}/health")
        on_ready(Serving(prefect_url, mlflow_url, deployment.cron, folder))
        services.watch()


class Services:
    """The processes that `serve` has started. Messages and log files bear their names."""

    def __init__(self, folder: Path, environment: dict[str, str], on_exit: ExitStack) -> None:
        """The processes run in `folder`, and are stopped when `on_exit` closes, the last first."""
        self._folder = folder
        self._environment = environment
        self._on_exit = on_exit
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: list[str], variables: dict[str, str] | None = None) -> None:
        """Starts `python -m` with the command, and with any further environment variables."""
        with self._log_file(name).open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=self._folder,
                env=self._environment | (variables or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its own children can be stopped with it
            )
        self._on_exit.callback(_stop, process)
        self._running[name] = process

    def run_to_end(self, name: str, command: list[str]) -> None:
        """Starts a command and waits for it to end. Raises StageError if it fails."""
        self.start(name, command)
        process = self._running.pop(name)
        if process.wait() != 0:
            raise self._error(name, "failed")

    def wait_for(self, name: str, url: str) -> None:
        """Waits until the URL answers. Raises StageError after too long, or if a service ends."""
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(url):
            self._check_all_running()
            if time.monotonic() > deadline:
                raise self._error(name, "did not start")
            time.sleep(0.5)

    def watch(self) -> None:
        """Waits for as long as all services run, and raises StageError when one ends."""
        while True:
            self._check_all_running()
            time.sleep(1)

    def _check_all_running(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                raise self._error(name, "stopped")

    def _error(self, name: str, what_happened: str) -> StageError:
        return StageError(f"The {name} {what_happened}. Its output is in {self._log_file(name)}.")

    def _log_file(self, name: str) -> Path:
        return self._folder / f"{name.lower().replace(' ', '-')}.log"


def _check_ports(ports: dict[str, int]) -> None:
    """Raises SettingsError unless all ports, given by their options' names, are free and differ."""
    with ExitStack() as open_sockets:
        for option, port in ports.items():
            probe = open_sockets.enter_context(socket.socket())
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((_HOST, port))
                probe.listen()
            except OSError as error:
                raise SettingsError(
                    f"Cannot listen on {_HOST}:{port}: {error.strerror}. "
                    f"Stop what is running there, or choose another port with {option}."
                ) from None


def _check_mlflow_store(settings: Settings) -> None:
    from clintopics.tasks.tracking.store import check_store  # MLflow takes seconds to import

    check_store(settings)


def _public_overrides(settings: Settings, overridden: set[str]) -> dict[str, Any]:
    """Returns the overrides that may be parameters of a deployment, which Prefect stores."""
    values = flat_values(settings)
    return {key: values[key] for key in sorted(overridden) if not is_private(key)}


@contextmanager
def _private_overrides_file(settings: Settings, overridden: set[str]) -> Iterator[Path]:
    """Yields a temporary file with the overrides that Prefect must not see.

    The flows read it in `load_flow_settings`. It lies in a folder of this process's own, so that
    another `serve` in the same workspace neither replaces nor removes it.
    """
    private_keys = {key for key in overridden if is_private(key)}
    with scratch_folder(settings.workspace) as folder:
        file = folder / "private-settings.toml"
        file.touch(0o600)
        file.write_text(to_toml(settings, private_keys), encoding="utf-8")
        yield file


def _write_deployments(folder: Path, overrides: dict[str, Any], cron: str | None) -> _Deployment:
    """Copies prefect.yaml with the user's choices, and returns those of nightly-retrain."""
    template = files("clintopics.flows").joinpath("prefect.yaml")
    project = yaml.safe_load(template.read_text("utf-8"))
    for deployment in project["deployments"]:
        deployment["parameters"]["overrides"] = overrides

    nightly = project["deployments"][0]
    schedule = nightly["schedules"][0]
    if cron:
        if len(cron.split()) != _CRON_FIELDS:
            raise SettingsError(f"--cron takes five fields, such as '30 1 * * *', not {cron!r}.")
        schedule["cron"] = cron

    (folder / "prefect.yaml").write_text(yaml.safe_dump(project), encoding="utf-8")
    return _Deployment(schedule["cron"], nightly["work_pool"]["name"])


def _environment(
    config: Path, settings: Settings, private_file: Path, prefect_url: str
) -> dict[str, str]:
    """Returns the services' environment variables, which the worker passes on to each flow run."""
    environment = os.environ | password_environment(settings.input)
    environment["CLINTOPICS_CONFIG"] = str(config.absolute())  # prefect.yaml reads it
    environment[PRIVATE_SETTINGS_VARIABLE] = str(private_file)
    environment["PREFECT_API_URL"] = f"{prefect_url}/api"
    environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"  # its job runners take 2 GB
    if environment.get("MLFLOW_TRACKING_URI"):
        environment["MLFLOW_TRACKING_URI"] = tracking_uri(settings.tracking)  # made absolute
    return environment


def _start_prefect_server(services: Services, port: int) -> None:
    command = ["prefect", "server", "start", "--host", _HOST, "--port", str(port)]
    services.start("Prefect server", command)


def _start_mlflow_ui(services: Services, port: int, settings: Settings) -> None:
    command = ["mlflow", "ui", "--host", _HOST, "--port", str(port), "--workers", "1"]
    # The address may hold a password, and every user of the machine can read a command line.
    store = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(settings.tracking)}
    services.start("MLflow UI", command, store)


def _start_worker(services: Services, work_pool: str, prefect_url: str) -> None:
    """Starts the worker, and waits until it has created its work pool.

    The pool is left to the worker because `prefect work-pool create` would call out to GitHub.
    """
    command = ["prefect", "worker", "start", "--pool", work_pool, "--type", "process"]
    services.start("worker", command)
    services.wait_for("worker", f"{prefect_url}/api/work_pools/{work_pool}")


def _url(port: int) -> str:
    return f"http://{_HOST}:{port}"


def _answers(url: str) -> bool:
    try:
        with _WITHOUT_PROXY.open(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def _until_stop_signal() -> Iterator[None]:
    """Leaves the block, without an error, at the first signal to stop.

    Later signals are ignored, so that they cannot cut short the stopping of the services.
    """

    def interrupt(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    earlier_handlers = {}
    for number in _STOP_SIGNALS:
        earlier_handlers[number] = signal.signal(number, interrupt)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Asks a process and its children to stop, and after a while kills those that are left."""
    if process.poll() == 0:
        return
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
