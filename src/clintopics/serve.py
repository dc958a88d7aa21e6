"""Runs a Prefect server, a worker with our deployments, and the MLflow UI, until it is stopped.

Each of these services is a process of its own, with a log in the workspace's folder `serve`.
"""

import os
import signal
import socket
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import yaml

from clintopics.launch import find_prefect_home
from clintopics.schemas.errors import ClintopicsError, SettingsError
from clintopics.schemas.settings import Settings
from clintopics.services import Services
from clintopics.tasks import checks
from clintopics.tasks.config.loading import PRIVATE_SETTINGS_VARIABLE
from clintopics.tasks.config.mlflow_store import SERVED_UI_FILE, is_server, tracking_uri, ui_address
from clintopics.tasks.config.options import flat_values, is_private
from clintopics.tasks.config.privacy import password_environment
from clintopics.tasks.config.writing import to_toml
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.monitoring.health import check_silence, last_night
from clintopics.tasks.monitoring.notifications import notify_of_missed_attempt, send
from clintopics.tasks.tracking.stage import track_failure
from clintopics.tasks.workspace.files import exclusive_lock
from clintopics.tasks.workspace.workspace import Workspace, scratch_folder

if TYPE_CHECKING:
    from clintopics.flows.server import OwnServer

_HOST = "127.0.0.1"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CRON_FIELDS = 5


@dataclass(frozen=True)
class Serving:
    """What a user needs to know once all services are up. `serve --json` prints these fields."""

    prefect: str  # the address of its UI
    mlflow: str  # likewise
    mlflow_runs: str  # the page that lists the runs with their scores
    cron: str  # the schedule of nightly-retrain
    logs: Path


class _Deployments(NamedTuple):
    names: list[str]
    cron: str  # of nightly-retrain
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
    workspace = Workspace(settings.workspace)
    has_served = (workspace.path / "serve/prefect.yaml").exists()
    _check(checks.check_quickly, settings, only_warn=has_served)
    folder = workspace.private_folder("serve")
    refusal = f"Another `clintopics serve` is serving {workspace.path}. Stop that one first."
    find_prefect_home(workspace.path)
    from clintopics.flows.server import OwnServer  # only now, as it imports Prefect

    prefect_url = _url(prefect_port)
    server = OwnServer(prefect_url, workspace)
    _check_ports({"--prefect-port": prefect_port, "--mlflow-port": mlflow_port})
    with (
        exclusive_lock(folder / ".lock", refusal),
        _until_stop_signal(),
        _private_overrides_file(settings, overridden) as private_file,
        ExitStack() as on_exit,
    ):
        _check(_prepare_mlflow, settings, only_warn=has_served)
        deployments = _write_deployments(folder, _public_overrides(settings, overridden), cron)
        environment = _environment(config, settings, private_file) | server.variables()
        services = Services(folder, environment, on_exit)

        log.info("starting the Prefect server and the MLflow UI")
        _start_prefect_server(services, prefect_port)
        if not is_server(settings.tracking):
            _start_mlflow_ui(services, mlflow_port, settings, on_exit)
        services.wait_for("Prefect server", lambda: _answers(f"{prefect_url}/api/health"))

        log.info("starting the worker")
        server.clear_dead_runs(deployments.names)
        _start_worker(services, server, deployments.work_pool)

        mlflow_url = ui_address(settings)
        if not is_server(settings.tracking):
            services.wait_for("MLflow UI", lambda: _answers(f"{mlflow_url}/health"))
        on_ready(Serving(prefect_url, mlflow_url, _runs_link(settings), deployments.cron, folder))
        services.watch(_Watchman(settings))


class _Watchman:
    """Tells what no run can: that the last one was killed, or that none ends."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._started = datetime.now(UTC)
        self._told_of_silence = False
        self._last_killed = ""

    def __call__(self) -> None:
        notify_of_missed_attempt(self._settings)
        last = last_night(Workspace(self._settings.workspace))
        if last and last.status == "killed" and last.attempt_id != self._last_killed:
            track_failure(self._settings)
            self._last_killed = last.attempt_id
        since = last.last_seen if last else self._started
        is_silent = any(check_silence(self._settings.nightly.stale_hours, since))
        if is_silent and not self._told_of_silence:
            send(self._settings, "no night has ended for too long", "failure")
        self._told_of_silence = is_silent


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


def _check(check: Callable[[Settings], None], settings: Settings, *, only_warn: bool) -> None:
    """Makes a check. A service that refused to restart would tell nobody, but a night will."""
    try:
        redact_errors("check", lambda: check(settings), settings.workspace)
    except ClintopicsError as error:
        if not only_warn:
            raise
        log.warning("Warning: %s", error)


def _prepare_mlflow(settings: Settings) -> None:
    from clintopics.tasks.tracking.view import prepare_view  # MLflow takes seconds to import

    prepare_view(settings)


def _runs_link(settings: Settings) -> str:
    """Returns the link to the runs, or only the UI's address while its store cannot be used."""
    from clintopics.tasks.tracking.view import find_links

    with suppress(ClintopicsError):
        return find_links(settings).runs
    return ui_address(settings)


def _public_overrides(settings: Settings, overridden: set[str]) -> dict[str, Any]:
    """Returns the overrides that may be parameters of a deployment, which Prefect stores."""
    values = flat_values(settings)
    return {key: values[key] for key in sorted(overridden) if not is_private(key)}


@contextmanager
def _private_overrides_file(settings: Settings, overridden: set[str]) -> Iterator[Path]:
    """Yields a temporary file with the overrides that Prefect must not see.

    The flows read it in `load_flow_settings`.
    """
    private_keys = {key for key in overridden if is_private(key)}
    with scratch_folder(settings.workspace) as folder:
        file = folder / "private-settings.toml"
        file.touch(0o600)
        file.write_text(to_toml(settings, private_keys), encoding="utf-8")
        yield file


def _write_deployments(folder: Path, overrides: dict[str, Any], cron: str | None) -> _Deployments:
    """Copies prefect.yaml with the user's choices."""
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
    names = [deployment["name"] for deployment in project["deployments"]]
    return _Deployments(names, schedule["cron"], nightly["work_pool"]["name"])


def _environment(config: Path, settings: Settings, private_file: Path) -> dict[str, str]:
    """Returns the services' environment variables, which the worker passes on to each flow run."""
    environment = os.environ | password_environment(settings.input)
    environment["CLINTOPICS_CONFIG"] = str(config.absolute())  # prefect.yaml reads it
    environment[PRIVATE_SETTINGS_VARIABLE] = str(private_file)
    environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"  # its job runners take 2 GB
    environment.setdefault("PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT", "false")
    if environment.get("MLFLOW_TRACKING_URI"):
        environment["MLFLOW_TRACKING_URI"] = tracking_uri(settings.tracking)  # made absolute
    return environment


def _start_prefect_server(services: Services, port: int) -> None:
    command = ["prefect", "server", "start", "--host", _HOST, "--port", str(port)]
    services.start("Prefect server", command)


def _start_mlflow_ui(services: Services, port: int, settings: Settings, on_exit: ExitStack) -> None:
    command = ["mlflow", "ui", "--host", _HOST, "--port", str(port), "--workers", "1"]
    # The address may hold a password, and every user of the machine can read a command line.
    store = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(settings.tracking)}
    services.start("MLflow UI", command, store)
    address_file = settings.workspace / SERVED_UI_FILE  # each night makes its links from it
    address_file.write_text(_url(port), encoding="utf-8")
    on_exit.callback(address_file.unlink, missing_ok=True)


def _start_worker(services: Services, server: "OwnServer", work_pool: str) -> None:
    """Starts the worker and deploys the flows.

    After a restart the deployments come first, so that no run begins with their old settings. The
    first time, they must wait for the worker to make its pool, because `prefect work-pool create`
    would call out to GitHub.
    """
    worker = ["prefect", "worker", "start", "--pool", work_pool, "--type", "process"]
    deploy = ["prefect", "--no-prompt", "deploy", "--all"]
    if server.has_work_pool(work_pool):
        services.run_to_end("deployment", deploy)
        services.start("worker", worker)
    else:
        services.start("worker", worker)
        services.wait_for("worker", lambda: server.has_work_pool(work_pool))
        services.run_to_end("deployment", deploy)


def _url(port: int) -> str:
    return f"http://{_HOST}:{port}"


def _answers(url: str) -> bool:
    try:
        with urllib.request.urlopen(url, timeout=5):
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
