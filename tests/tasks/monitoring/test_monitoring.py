"""Attempts, health, time limits and notifications, without training."""

import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from clintopics import InputError, SettingsError, StageError, serve
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.execution.time_limit import time_limit
from clintopics.tasks.monitoring import notifications
from clintopics.tasks.monitoring.attempts import read_attempts, save_attempt
from clintopics.tasks.monitoring.health import check_health
from clintopics.tasks.monitoring.watching import load_settings_for_attempt, watched
from clintopics.tasks.workspace.workspace import Workspace


@pytest.fixture
def settings(tmp_path, inbox):
    return load_settings(None, {"workspace": tmp_path, "notify.urls": [inbox.url]})


def attempt(settings, status="promoted", *, trial=False):
    with suppress(InputError), watched(settings, trial=trial) as record:
        if status == "failed":
            raise InputError("The export is cut short.")
        record.status = status
        record.held_back = status == "held_back"


def statuses(settings):
    return [one.status for one in read_attempts(Workspace(settings.workspace))]


def test_each_bad_night_and_the_first_good_one_after_it_are_told(settings, inbox):
    nights = ["promoted", "failed", "held_back", "unchanged", "promoted"]
    for status in nights:
        attempt(settings, status)
    assert statuses(settings) == nights
    assert inbox.kinds() == ["failure", "warning", "success"]
    assert "cut short" not in str(inbox.messages)


def test_a_trial_neither_raises_nor_clears_an_alarm(settings, inbox):
    attempt(settings)
    attempt(settings, "failed", trial=True)
    assert check_health(settings).healthy
    attempt(settings, "failed")
    attempt(settings, "partial", trial=True)
    assert check_health(settings).problems == ["The last attempt failed. The export is cut short."]
    assert inbox.kinds() == ["failure"]


def test_a_purge_stays_owed_however_early_its_attempt_fails(settings):
    with suppress(InputError), watched(settings, trial=False, purge=True):
        raise InputError("The input does not exist.")
    attempt(settings)
    assert "A purge was asked for" in check_health(settings).problems[0]


def test_a_running_attempt_is_not_taken_for_a_killed_one(settings):
    attempt(settings)
    with watched(settings, trial=False) as outer, watched(settings, trial=False) as inner:
        health = check_health(settings)
        assert (inner is outer, health.healthy, health.is_running) == (True, True, True)


@pytest.mark.slow
def test_a_killed_attempt_is_listed_and_told_once(settings, inbox):
    program = f"""
import os
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.monitoring.watching import watched
with watched(load_settings(None, {{"workspace": {str(settings.workspace)!r}}}), trial=False):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert "was killed" in check_health(settings).problems[0]
    serve._Watchman(settings)()
    assert inbox.kinds() == ["failure"]
    attempt(settings)
    assert (statuses(settings), inbox.kinds()) == (["killed", "promoted"], ["failure", "success"])
    assert not list(settings.workspace.glob("attempts/*.lock"))


def test_silence_is_unhealthy_and_serve_tells_of_it_once(settings, inbox):
    assert "No attempt has ended in" in check_health(settings).problems[0]
    attempt(settings)
    workspace = Workspace(settings.workspace)
    (old,) = read_attempts(workspace)
    old.finished = datetime.now(UTC) - timedelta(hours=37)
    save_attempt(workspace, old)
    assert "for 37.0 hours" in check_health(settings).problems[0]
    patient = load_settings(None, {"workspace": workspace.path, "nightly.stale_hours": 38})
    assert check_health(patient).healthy
    save_attempt(workspace, old.model_copy(update={"stale_hours": 38}))
    assert check_health(load_settings(None, {"workspace": workspace.path})).healthy
    save_attempt(workspace, old)
    watchman = serve._Watchman(settings)
    watchman()
    watchman()
    assert inbox.kinds() == ["failure"]


@pytest.mark.parametrize(
    ("field", "value", "problem"),
    [("untracked", ["a"], "MLflow is behind"), ("purge_asked", datetime.now(UTC), "A purge")],
)
def test_what_is_owed_is_unhealthy(settings, field, value, problem):
    attempt(settings)
    with Workspace(settings.workspace).changing_state() as state:
        setattr(state, field, value)
    assert problem in check_health(settings).problems[0]


@pytest.mark.parametrize(("mistake", "told"), [("seed = -1", 1), ("sed = 1", 1), ("seed = ", 0)])
def test_a_mistake_in_the_settings_file_is_a_failed_attempt(tmp_path, inbox, mistake, told):
    (tmp_path / "workspace").mkdir()
    config = tmp_path / "clintopics.toml"
    config.write_text(f'{mistake}\nnotify.urls = ["{inbox.url}"]\n')
    with pytest.raises(SettingsError):
        load_settings_for_attempt(config, {}, trial=False)
    assert [one.status for one in read_attempts(Workspace(tmp_path / "workspace"))] == ["failed"]
    assert len(inbox.messages) == told


def test_an_address_that_fails_or_hangs_gets_a_warning_without_its_secret(
    tmp_path, inbox, ports, caplog, monkeypatch
):
    import socket

    monkeypatch.setattr(notifications, "_SECONDS_TO_DELIVER", 2)
    caplog.set_level("INFO")
    urls = ["nonsense://Zq7secret", *(f"json://127.0.0.1:{port}/Zq7secret" for port in ports)]
    settings = load_settings(None, {"workspace": tmp_path, "notify.urls": [*urls, inbox.url]})
    with socket.create_server(("127.0.0.1", ports[0])):  # it accepts, and never answers
        attempt(settings, "held_back")
    assert inbox.kinds() == ["warning"]
    assert caplog.text.count("was not delivered") == 3
    assert caplog.text.count("none that Apprise knows") == 1
    assert "Zq7secret" not in caplog.text


def test_a_run_that_takes_too_long_is_stopped_and_told(tmp_path, inbox):
    values = {"workspace": tmp_path, "notify.urls": inbox.url, "nightly.timeout_hours": 1e-4}
    settings = load_settings(None, values)
    with pytest.raises(StageError, match="timeout_hours"), watched(settings, trial=False):
        time.sleep(60)
    assert (statuses(settings), inbox.kinds()) == (["failed"], ["failure"])
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_an_inner_time_limit_leaves_the_outer_one_running():
    with pytest.raises(StageError, match="outer"), time_limit(0.3, "outer"):
        with time_limit(0.2, "inner"):
            pass
        with time_limit(100, "inner"):
            time.sleep(60)
