"""What `clintopics serve` hands to Prefect and to the flows. No server is started here."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import yaml
from prefect.settings import PREFECT_HOME, temporary_settings

from clintopics import SettingsError, StageError, serve
from clintopics.cli.app import app
from clintopics.flows.parameters import load_flow_settings
from clintopics.flows.server import OwnServer
from clintopics.tasks.config.loading import PRIVATE_SETTINGS_VARIABLE
from clintopics.tasks.workspace.workspace import scratch_folder

NAME = "Zq7name"  # stands for a patient's name
PASSWORD = "Zq7-password"
QUERY = f"SELECT * FROM notes WHERE name <> '{NAME}'"
PRIVATE = [
    f"input.paths=['postgresql://reader:{PASSWORD}@127.0.0.1/{NAME}']",
    f"input.query={QUERY}",
    f"input.joins=[{{path = '{NAME}.csv', on = 'visit_id', columns = ['code']}}]",
    f"clean.placeholders=['{NAME}']",
]


@pytest.fixture
def run_serve(tmp_path, monkeypatch, ports):
    """Runs the command without its services, and calls `while_serving` with their environment."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clintopics.toml").write_text('[input]\npaths = ["notes.csv"]\n')
    monkeypatch.setattr("clintopics.tasks.checks.check_quickly", mock.Mock())
    monkeypatch.setattr(serve, "_prepare_mlflow", mock.Mock())
    monkeypatch.setattr(serve, "_runs_link", lambda _: "a link")
    monkeypatch.setattr(OwnServer, "clear_dead_runs", mock.Mock())
    monkeypatch.setattr(OwnServer, "has_work_pool", mock.Mock())

    def run_serve(assignments, while_serving, *options):
        def make_services(folder, environment, on_exit):
            return mock.Mock(watch=lambda _: while_serving(environment))

        arguments = ["serve", "--prefect-port", str(ports[0]), "--mlflow-port", str(ports[1])]
        arguments += [f"--set={assignment}" for assignment in assignments]
        with mock.patch.object(serve, "Services", make_services):
            app([*arguments, *options], standalone_mode=False)

    return run_serve


def flow_settings(environment, **options):
    """Returns the settings that a flow would load in the worker."""
    project = yaml.safe_load(Path("workspace/serve/prefect.yaml").read_text())
    overrides = project["deployments"][0]["parameters"]["overrides"]
    with mock.patch.dict(os.environ, environment):
        return load_flow_settings(environment["CLINTOPICS_CONFIG"], overrides, **options)


def files_holding(text, folder):
    return [file for file in folder.rglob("*") if file.is_file() and text in file.read_text()]


def test_private_settings_reach_the_flow_but_not_prefect(run_serve, tmp_path):
    def check(environment):
        settings = flow_settings(environment)
        assert settings.input.paths == [f"postgresql://reader@127.0.0.1/{NAME}"]
        assert settings.input.query == QUERY
        assert [str(join.path) for join in settings.input.joins] == [f"{tmp_path}/{NAME}.csv"]
        assert settings.clean.placeholders == [NAME]
        assert settings.tpm.topics == 7
        assert environment["PGPASSWORD"] == PASSWORD

        private_file = Path(environment[PRIVATE_SETTINGS_VARIABLE])
        assert files_holding(NAME, tmp_path) == [private_file]
        assert private_file.stat().st_mode & 0o777 == 0o600
        assert files_holding(PASSWORD, tmp_path) == []

    while_serving = mock.Mock(side_effect=check)
    run_serve([*PRIVATE, "tpm.topics=7"], while_serving)
    while_serving.assert_called_once()
    project = yaml.safe_load((tmp_path / "workspace/serve/prefect.yaml").read_text())
    for deployment in project["deployments"]:
        assert deployment["parameters"]["overrides"] == {"tpm.topics": 7}


def test_scoring_does_not_get_the_private_input_of_training(run_serve):
    loaded = []
    run_serve(PRIVATE, lambda worker: loaded.append(flow_settings(worker, new_notes=True)))
    (settings,) = loaded
    assert settings.input.query is None
    assert settings.input.joins == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_it_and_removes_the_private_settings(run_serve, tmp_path, stop):
    handler = signal.getsignal(stop)
    run_serve(PRIVATE, lambda _: signal.raise_signal(stop))
    assert files_holding(NAME, tmp_path) == []
    assert signal.getsignal(stop) == handler


def test_a_failed_service_removes_the_private_settings(run_serve, tmp_path):
    with pytest.raises(StageError):
        run_serve(PRIVATE, mock.Mock(side_effect=StageError("The worker stopped.")))
    assert files_holding(NAME, tmp_path) == []


def test_other_commands_leave_the_private_settings_alone(run_serve, ports, tmp_path):
    other = ["clean.placeholders=['other']"]
    loaded = []

    def disturb(environment):
        with (
            socket.create_server(("127.0.0.1", ports[0])),
            pytest.raises(SettingsError, match="Cannot listen"),
        ):
            run_serve(other, mock.Mock())
        with pytest.raises(StageError, match="Another `clintopics serve`"):
            run_serve(other, mock.Mock())
        with scratch_folder(tmp_path / "workspace"):  # clears away what killed processes left
            pass
        loaded.append(flow_settings(environment))

    run_serve(PRIVATE, disturb)
    (settings,) = loaded
    assert settings.clean.placeholders == [NAME]


def test_it_says_where_the_services_are(run_serve, ports, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    run_serve([], mock.Mock(), "--json", "--cron", "30 1 * * *")
    printed = json.loads(capsys.readouterr().out)
    assert "deployment run clintopics/nightly-retrain" in printed.pop("command")
    assert printed == {
        "prefect": f"http://127.0.0.1:{ports[0]}",
        "mlflow": f"http://127.0.0.1:{ports[1]}",
        "mlflow_runs": "a link",
        "cron": "30 1 * * *",
        "logs": str(tmp_path / "workspace/serve"),
    }
    project = yaml.safe_load((tmp_path / "workspace/serve/prefect.yaml").read_text())
    assert project["deployments"][0]["schedules"][0]["cron"] == "30 1 * * *"


def test_a_schedule_needs_five_fields(run_serve):
    with pytest.raises(SettingsError, match="five fields"):
        run_serve([], mock.Mock(), "--cron", "nightly")


def test_a_second_workspace_gets_a_prefect_database_of_its_own_and_keeps_it(run_serve, tmp_path):
    def database(workspace):
        found = []
        run_serve([], found.append, "--workspace", workspace)
        return found[0].get("PREFECT_SERVER_DATABASE_CONNECTION_URL")

    with temporary_settings({PREFECT_HOME: tmp_path / "home"}):
        own = f"sqlite+aiosqlite:///{tmp_path}/second/prefect/prefect.db"
        assert [database(name) for name in ("first", "second", "first")] == [None, own, None]
        (tmp_path / "first").rename(tmp_path / "moved")
        assert database("moved") is None


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_systemd_unit_is_valid(tmp_path):
    unit = (Path(__file__).parents[2] / "docs/clintopics.service").read_text()
    installed = tmp_path / "clintopics.service"
    installed.write_text(unit.replace("/opt/clintopics/.venv", sys.prefix))
    result = subprocess.run(
        ["systemd-analyze", "verify", installed], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_a_missing_input_stops_a_first_start_but_not_a_restart(run_serve, monkeypatch):
    missing = mock.Mock(side_effect=SettingsError("The input does not exist."))
    with monkeypatch.context() as patch, pytest.raises(SettingsError):
        patch.setattr("clintopics.tasks.checks.check_quickly", missing)
        run_serve([], mock.Mock())
    run_serve([], mock.Mock())
    monkeypatch.setattr("clintopics.tasks.checks.check_quickly", missing)
    while_serving = mock.Mock()
    run_serve([], while_serving)
    while_serving.assert_called_once()
