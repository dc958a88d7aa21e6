"""Nights on a real MLflow server, which asks for a password and proxies the artifacts."""

import json
import socket
import socketserver
import threading
import time
from contextlib import suppress
from select import select

import mlflow
import pandas as pd
import pytest
from mlflow import MlflowClient

import clintopics
from clintopics.models.tpm.chains import SWEEPS_PER_ROUND
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.monitoring.health import check_health
from clintopics.tasks.tracking import live
from clintopics.tasks.tracking.runs import synchronise
from clintopics.tasks.tracking.store import check_store
from clintopics.tasks.tracking.view import find_links
from clintopics.tasks.train.reporter import Reporter

CURVE = "curve/valid_perplexity"


class Relay(socketserver.BaseRequestHandler):
    """Passes bytes between a client and the server, for as long as the line is up."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as far, suppress(OSError):
            while self.server.is_up:
                for ready in select([self.request, far], [], [], 0.05)[0]:
                    data = ready.recv(65536)
                    if not (data and self.server.is_up):
                        return
                    (far if ready is self.request else self.request).sendall(data)


class Project:
    """A workspace whose MLflow is reached through a line that the test can cut."""

    def __init__(self, night, rows, line, server, folder):
        self._night = night
        self._rows = rows
        self.line = line
        self.name = folder.name
        self.client = MlflowClient(server.url, server.url)
        self.given = {"tracking.experiment": self.name, "gate.enabled": False}
        self.settings = load_settings(None, self.given | {"workspace": folder / "workspace"})

    def night(self, notes=slice(150), more=None, **how):
        return self._night(self._rows[notes], self.given | (more or {}), tracked=True, **how)

    def runs(self, model=None):
        """The parents, or one model's children; the oldest first."""
        experiment = self.client.get_experiment_by_name(self.name)
        runs = self.client.search_runs([experiment.experiment_id]) if experiment else []
        runs = [run for run in runs if run.data.tags.get("model") == model]
        return sorted(runs, key=lambda run: run.info.start_time)

    def curve(self):
        children = self.runs("tpm")
        points = self.client.get_metric_history(children[-1].info.run_id, CURVE) if children else []
        return sorted([point.step, point.value] for point in points)

    def champion(self):
        return self.client.get_model_version_by_alias(self.name, "champion")


@pytest.fixture
def project(mlflow_server, night, rows, tmp_path, monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as line:
        line.daemon_threads = True
        line.target = mlflow_server.port
        line.is_up = True
        threading.Thread(target=line.serve_forever, args=[0.01], daemon=True).start()
        address = mlflow_server.url.replace(f":{line.target}", f":{line.server_address[1]}")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setattr(live, "_SECONDS_BETWEEN_UPDATES", 0.2)
        yield Project(night, rows, line, mlflow_server, tmp_path)
        line.is_up = False
        line.shutdown()


@pytest.fixture
def during_training(monkeypatch):
    """Pauses training after each round of sweeps, to call the next of the functions."""

    def arrange(*steps):
        steps = list(steps)
        show_curves = Reporter.show_curves

        def show_and_pause(self, curves):
            show_curves(self, curves)
            if steps:
                steps.pop(0)()

        monkeypatch.setattr(Reporter, "show_curves", show_and_pause)
        return steps

    return arrange


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def stored_curve(run):
    return run.manifest["models"]["tpm"]["curves"]["valid_perplexity"]


LONGER = {"tpm.iterations": 4 * SWEEPS_PER_ROUND, "tpm.tolerance": 0}


def test_a_night_streams_and_catches_up_after_an_outage(project, during_training, caplog, capfd):
    seen = {}

    def look_and_cut():
        wait_until(project.curve)
        seen["before"] = [run.info.status for run in project.runs() + project.runs("tpm")]
        seen["notes"] = project.runs()[0].data.metrics["count.notes"]
        project.line.is_up = False

    def mend():
        wait_until(lambda: "MLflow could not be updated" in caplog.text)
        seen["points"] = len(project.curve())
        project.line.is_up = True
        wait_until(lambda: len(project.curve()) == 3)

    steps_left = during_training(look_and_cut, lambda: None, mend)
    run = project.night(more=LONGER)
    assert steps_left == []
    assert seen == {"before": ["RUNNING", "RUNNING"], "notes": 150, "points": 1}
    assert project.curve() == stored_curve(run)

    (parent,), (child,) = project.runs(), project.runs("tpm")
    assert (parent.info.status, child.info.status) == ("FINISHED", "FINISHED")
    assert parent.data.tags["status"] == "promoted"
    seconds = run.manifest["seconds"]
    assert parent.data.metrics["seconds.phrases"] == seconds["phrases"]
    assert parent.data.metrics["system/system_memory_usage_megabytes"] > 10
    duration = (child.info.end_time - child.info.start_time) / 1000
    assert duration == pytest.approx(seconds["train tpm"] + seconds["evaluate tpm"], abs=0.01)
    assert parent.info.start_time < child.info.start_time
    top_topic = run.topics.sort("prevalence")["label"][-1]
    for record in (parent, child):
        assert top_topic in record.data.tags["mlflow.note.content"]
        (used,) = record.inputs.dataset_inputs
        assert run.manifest["corpus_fingerprint"].startswith(used.dataset.digest)
        assert json.loads(used.dataset.profile)["notes"] == 150

    (logged,) = project.client.search_logged_models([parent.info.experiment_id])
    assert (logged.source_run_id, str(logged.status)) == (parent.info.run_id, "READY")
    scores = {metric.key: metric.value for metric in logged.metrics}
    assert scores["tpm.npmi"] == run.manifest["models"]["tpm"]["metrics"]["npmi"]
    assert "Zq7mlflow" not in "".join(capfd.readouterr()) + caplog.text


def test_an_outage_that_outlasts_the_night_is_repaired_by_the_next(project, during_training):
    def cut():
        wait_until(project.curve)
        project.line.is_up = False

    during_training(cut)
    with pytest.raises(clintopics.StageError, match=r"is complete \(promoted\)"):
        project.night(more=LONGER)
    assert [run.info.status for run in project.runs()] == ["RUNNING"]

    project.line.is_up = True
    run = project.night(more=LONGER)
    assert run.status == "unchanged"
    assert [run.info.status for run in project.runs() + project.runs("tpm")] == ["FINISHED"] * 2
    assert project.curve() == stored_curve(run)
    assert project.champion().tags["run_id"] == run.run_id
    assert check_health(project.settings).healthy


@pytest.mark.parametrize(
    ("error", "status", "reason"),
    [
        (FloatingPointError("it blew up"), "FAILED", "diverged"),
        (KeyboardInterrupt, "KILLED", "interrupted"),
    ],
)
def test_a_night_that_goes_wrong_says_why(project, during_training, error, status, reason):
    def go_wrong():
        raise error

    during_training(go_wrong)
    with pytest.raises((clintopics.StageError, KeyboardInterrupt)):
        project.night()
    (parent,), (child,) = project.runs(), project.runs("tpm")
    assert (parent.info.status, child.info.status) == (status, status)
    assert parent.data.tags["status"] == status.lower()
    assert reason in parent.data.tags["reason"]
    assert len(project.curve()) == 1


def test_a_failure_during_an_outage_is_recorded_later_and_once(project):
    project.line.is_up = False
    with pytest.raises(clintopics.InputError):
        project.night(more={"input.text": "nonsense"})
    project.line.is_up = True
    for _ in range(2):
        synchronise(project.settings)
    (failed,) = project.runs()
    assert (failed.info.status, "nonsense" in failed.data.tags["reason"]) == ("FAILED", True)


def test_a_failure_does_not_name_a_patients_file(project, tmp_path):
    with pytest.raises(clintopics.InputError, match="Zyxwquor"):
        project.night(more={"input.paths": [tmp_path / "Ann Zyxwquor.txt"]})
    (failed,) = project.runs()
    assert "does not exist" in failed.data.tags["reason"]
    assert "Zyxwquor" not in repr(failed.data.to_dictionary())


def test_weights_go_to_the_server_only_if_asked_and_a_purge_reaches_them(
    project, mlflow_server, rows, monkeypatch, tmp_path
):
    def on_server(run):
        return bool(list(mlflow_server.folder.glob(f"**/{run.run_id}/models/*/*.safetensors")))

    def champion_scores():
        model = mlflow.pyfunc.load_model(f"models:/{project.name}@champion")
        return model.predict(pd.DataFrame(rows[:1]))["tpm_perplexity"].item()

    for send, notes in [(False, slice(150)), (True, slice(152))]:
        run = project.night(notes, {"tracking.send_weights": send})
        assert on_server(run) == send
        assert champion_scores() == run.score(pd.DataFrame(rows[:1])).note_scores["perplexity"][0]

    with monkeypatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI")
        with pytest.raises(clintopics.StageError, match=r"still at http://127\.0\.0\.1"):
            project.night(slice(1, 152), cold=True, purge=True)
    assert on_server(run)
    assert not check_health(project.settings).healthy
    synchronise(project.settings)
    assert not on_server(run)


def test_a_wrong_password_is_named_and_not_repeated(project, mlflow_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.url.replace("Secret", "Wrong"))
    with pytest.raises(clintopics.StageError, match="refused the login") as raised:
        check_store(project.settings)
    assert "Zq7" not in str(raised.value)


def test_the_link_compares_two_nights_in_one_click(project, mlflow_server, browser):
    nights = [project.night(slice(size)) for size in (150, 170)]
    login = {"username": "admin", "password": mlflow_server.password}
    page = browser.new_page(http_credentials=login, viewport={"width": 1800, "height": 1000})
    page.set_default_timeout(90_000)
    link = find_links(project.settings).runs
    assert mlflow_server.password not in link
    page.route(lambda url: "//127.0.0.1:" not in url, lambda route: route.abort())
    page.goto(link)
    page.get_by_text("promoted").nth(1).wait_for()
    page.locator("label:has(input[value=CHART])").click()
    for metric in ("test_perplexity", "npmi"):
        for night in nights:
            value = night.manifest["models"]["tpm"]["metrics"][metric]
            page.locator("svg text", has_text=f"{value:.2f}").first.wait_for()
    page.close()
