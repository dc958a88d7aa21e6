"""The real command on a machine that kills it, or lacks what it needs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from clintopics import StageError
from clintopics.tasks.execution.redaction import redact_errors

pytestmark = pytest.mark.slow

ENDLESS = ["-s", "phrases.enabled=false", "-s", "models=rnn", "-s", "rnn.hidden=8"]
ENDLESS += ["-s", "rnn.epochs=100000", "-s", "rnn.patience=100000"]
# Root may write anywhere, so it gives up that right. It still owns the test's files.
WITHOUT_ROOTS_RIGHTS = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda s: s.name
)
def test_nothing_outlives_a_run_that_is_stopped_in_training(
    cli, small_config, tmp_path, survivors, how
):
    """It has a temporary Prefect server and, but for Ctrl-C, two training processes."""
    killed = tmp_path / "workspace/handover/earlier"
    killed.mkdir(parents=True)
    (killed / ".in-use").touch()
    processes = 1 if how == signal.SIGINT else 2
    command = [
        sys.executable,
        "-m",
        "clintopics",
        "run",
        *ENDLESS,
        "-s",
        f"rnn.processes={processes}",
    ]
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, cwd=tmp_path, **options) as process:
        next(line for line in process.stderr if line.startswith("train rnn"))
        while process.poll() is None and not any(
            tmp_path.glob("workspace/checkpoints/**/*.safetensors")
        ):
            time.sleep(0.1)
        if how == signal.SIGINT:
            os.killpg(process.pid, how)  # as a terminal does
            said = [line for line in process.stderr if not line.startswith("train rnn")]
            assert said == ["Interrupted. Earlier runs are unchanged.\n"]
        else:
            process.send_signal(how)
            process.wait()
        assert survivors() == []
    assert process.returncode == (-how if how == signal.SIGKILL else 128 + how)
    assert not killed.exists()
    if how != signal.SIGKILL:
        left = {path.parent.name for path in tmp_path.glob("workspace/*/*")}
        assert left == {"attempts", "cache", "checkpoints"}
    status = json.loads(cli("status", "--json", status=3).stdout)
    assert (status["healthy"], status["last_attempt"]["status"]) == (False, "killed")
    assert "killed" in cli("runs").stdout


class Unauthorised(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401)

    def do_POST(self):
        self.send_error(401)

    def log_message(self, *_):
        pass


def test_a_prefect_that_is_down_or_wants_a_login_gets_one_message(cli, small_config, ports):
    def message(port, status):
        address = {"PREFECT_API_URL": f"http://user:Zq7secret@127.0.0.1:{port}/api"}
        printed = cli("run", status=status, env=os.environ | address).stderr
        assert "Zq7secret" not in printed
        return printed.splitlines()[1:]

    (down,) = message(ports[0], status=1)
    assert "does not answer" in down
    with HTTPServer(("127.0.0.1", ports[1]), Unauthorised) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (refused,) = message(ports[1], status=2)
        server.shutdown()
    assert "PREFECT_API_AUTH_STRING" in refused
    assert [one["status"] for one in json.loads(cli("runs", "-j").stdout)["attempts"]] == [
        "failed"
    ] * 2


def test_a_damaged_prefect_database_is_named(cli, small_config, tmp_path):
    (tmp_path / "prefect").mkdir()
    (tmp_path / "prefect/prefect.db").write_text("no database " * 100)
    home = {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_API_URL": ""}
    (message,) = cli("run", status=1, env=os.environ | home).stderr.splitlines()[1:]
    assert "If prefect.db in that folder is damaged, move it away." in message


def test_a_read_only_workspace_can_be_read_and_scored_with_in_an_ascii_locale(
    small_run, small_notes, tmp_path
):
    workspace = shutil.copytree(small_run.path.parents[1], tmp_path / "workspace", symlinks=True)
    subprocess.run(["chmod", "-R", "a-w", workspace], check=True)
    (tmp_path / "new.csv").write_text("text\nCafé-au-lait spot and chest pain — 39 °C\n", "utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}

    def run(*arguments):
        command = [*WITHOUT_ROOTS_RIGHTS, sys.executable, "-m", "clintopics", *arguments]
        options = {"capture_output": True, "text": True, "env": os.environ | ascii_only}
        result = subprocess.run(command, cwd=tmp_path, **options)
        return result.returncode, result.stdout + result.stderr

    try:
        assert run("score", "new.csv", "-o", "scores")[0] == run("topics")[0] == 0
        assert "Caf?-au-lait" in run("preview", "new.csv")[1]
        status, printed = run("run", small_notes)
        assert (status, "is read-only" in printed, printed.count("\n")) == (2, True, 1)
    finally:
        subprocess.run(["chmod", "-R", "u+w", workspace], check=True)


def test_kernels_and_prefect_need_no_writable_installation_or_home(tmp_path):
    program = f"""
import os, pathlib
from clintopics.launch import find_prefect_home
find_prefect_home(pathlib.Path({str(tmp_path)!r}))
import numba.core.caching
numba.core.caching._CacheLocator.ensure_cache_path = lambda self: open("/dev/null/x", "w")
import numpy as np
from clintopics.models.compiled import uniform
print(0 <= uniform(np.ones(1, np.uint64)) < 1, os.environ["PREFECT_HOME"])
"""
    environment = os.environ | {"HOME": "/dev/null", "PREFECT_HOME": ""}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.split() == ["True", str(tmp_path / "prefect")]


def test_a_disk_without_a_free_byte_gets_one_message(cli, small_notes, inbox):
    with tempfile.TemporaryDirectory() as disk:
        mount = ["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("this user may not mount a small disk")
        try:
            Path(disk, "filler").write_bytes(bytes(64 * 1024))
            options = ["-w", Path(disk, "workspace"), "-s", f"notify.urls={inbox.url}"]
            printed = cli("run", small_notes, *options, status=1).stderr
            assert "the disk is full" in printed.splitlines()[-1]
            assert inbox.kinds() == ["failure"]
            assert "disk is full" in cli("status", *options, status=3).stdout
        finally:
            subprocess.run(["umount", disk], check=True)


def test_memory_that_runs_out_is_named_whichever_library_finds_it():
    import numpy as np
    import torch

    for allocate in (np.empty, torch.empty):
        with pytest.raises(StageError, match="out of memory"):
            redact_errors("train", lambda allocate=allocate: allocate(2**58), None)
