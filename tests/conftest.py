import csv
import gc
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import polars as pl
import psutil
import psycopg
import pytest
from hypothesis import settings as hypothesis_settings

import clintopics  # switches telemetry off before Prefect or MLflow is imported
from clintopics import example
from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.config.writing import commented_file
from clintopics.tasks.context import RunContext
from clintopics.tasks.phrases import stage as phrases_stage
from clintopics.tasks.workspace.run_folder import RunFolder

hypothesis_settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None
)
hypothesis_settings.load_profile("quick")

# No test may reach the developer's own Prefect or MLflow.
for name in ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
_prefect_home = tempfile.TemporaryDirectory(prefix="clintopics-prefect-")
os.environ["PREFECT_HOME"] = _prefect_home.name
os.environ["PREFECT_WORKER_QUERY_SECONDS"] = "1"

# Tests run side by side, so a thread that spins while it waits would take another test's core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# A test that uses one of these starts a process, reads real data, or trains several times.
SLOW_FIXTURES = {"browser", "cli", "example_run", "night", "postgres", "prefect", "real_data"}
SLOW_FIXTURES |= {"mlflow_server"}

TINY_MODELS = {
    "tpm.topics": 4,
    "tpm.iterations": 20,
    "tpm.start_iterations": 20,
    "metrnn.topics": 4,
    "metrnn.hidden": 8,
    "metrnn.epochs": 1,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) or "postgresql" in item.name:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Spares each later garbage collection the millions of objects that the imports have made."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def one_built_in_extractor():
    """Building an extractor takes a third of a tiny run, so the plain one is built only once."""
    load = phrases_stage.load_extractor
    plain = PhrasesSettings()
    load_plain = cache(lambda: load(plain))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            phrases_stage, "load_extractor", lambda own: load_plain() if own == plain else load(own)
        )
        yield


def run_stages(folder, overrides, until="publish", *, tracked=False, **how):
    """Runs the flow's stages without Prefect and, unless they are `tracked`, without MLflow.

    A run stopped early keeps its work.
    """
    from clintopics.flows.pipeline import retrain
    from clintopics.tasks import stages

    places = {"threads": 1, "workspace": folder / "workspace", "tracking.folder": folder}
    settings = load_settings(None, places | overrides)
    runner = stages.Runner(skip=[stages.CHECK] if tracked else [stages.CHECK, stages.TRACK])
    if until != "publish":
        context = RunContext(settings, RunFolder(Path(tempfile.mkdtemp(dir=folder))))
        return runner.run_in_order([stages.INGEST, *stages.text_stages(until)], context).run
    context = retrain(runner, settings, **how)
    unchanged = context.status == "unchanged"
    return clintopics.Run(context.run.path, status="unchanged" if unchanged else None)


@pytest.fixture(scope="session")
def run_in():
    return run_stages


@pytest.fixture
def stages(tmp_path):
    return lambda overrides, until="publish", **how: run_stages(tmp_path, overrides, until, **how)


@pytest.fixture
def write_csv(tmp_path):
    def write(rows, name="notes.csv"):
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def small_notes(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "synthetic.csv"
    example.write_notes(path, example.generate(200))
    return path


@pytest.fixture(scope="session")
def small_settings(small_notes):
    metadata = ["setting", "services", "age"]
    return {"input.paths": [str(small_notes)], "input.metadata": metadata, **TINY_MODELS}


@pytest.fixture(scope="session")
def small_run(tmp_path_factory, small_settings):
    """A run of tiny models, for tests that need a whole run but not a good one."""
    return run_stages(tmp_path_factory.mktemp("small"), small_settings)


@pytest.fixture(scope="session")
def example_run(tmp_path_factory):
    """The built-in example with its own settings, in several shards."""
    folder = tmp_path_factory.mktemp("example")
    example.write_notes(folder / "notes.csv", example.generate())
    overrides = {"input.paths": [folder / "notes.csv"], "shard_characters": 300_000}
    return run_stages(folder, example.SETTINGS | overrides)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CLINTOPICS_DATA"):
        pytest.skip("CLINTOPICS_DATA is not set; see docs/benchmarks.md")
    return Path(os.environ["CLINTOPICS_DATA"])


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


@pytest.fixture
def ports():
    return free_ports(2)


class Inbox(BaseHTTPRequestHandler):
    """Takes Apprise's notifications as JSON."""

    def do_POST(self):
        self.server.messages.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def inbox():
    """A server on 127.0.0.1, with the Apprise address `url` and the `messages` that it has got."""
    with HTTPServer(("127.0.0.1", 0), Inbox) as server:
        server.url = f"json://127.0.0.1:{server.server_port}/Xk4secret"
        server.messages = []
        server.kinds = lambda: [message["type"] for message in server.messages]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def survivors(tmp_path, monkeypatch):
    """Returns the processes that this test has started and that are still alive after a while."""
    monkeypatch.setenv("STARTED_BY_TEST", str(tmp_path))

    def alive():
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("STARTED_BY_TEST") == str(tmp_path):
                    found.append(process)
        return found

    def survivors():
        deadline = time.monotonic() + 30
        while alive() and time.monotonic() < deadline:
            time.sleep(0.2)
        return [process.cmdline() for process in alive()]

    yield survivors
    for process in alive():
        process.kill()


class Prefect:
    """A real server on 127.0.0.1, and the commands that talk to it."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        (port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{port}/api"
        self.environment = os.environ | {"PREFECT_API_URL": self.url, "PREFECT_HOME": str(folder)}
        self.start("server", "start", "--host", "127.0.0.1", "--port", str(port), ready="/health")

    def start(self, *command, ready):
        with (self.folder / f"{command[0]}.log").open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "prefect", *command],
                env=self.environment,
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        self._stack.callback(process.wait, 60)
        self._stack.callback(process.terminate)
        deadline = time.monotonic() + 240
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                return self.call(ready)
            time.sleep(0.5)
        pytest.fail((self.folder / f"{command[0]}.log").read_text())

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}, method=method
        )
        with urllib.request.urlopen(request, timeout=30) as response:
            return json.loads(response.read() or "null")


@pytest.fixture(scope="session")
def prefect(tmp_path_factory):
    with ExitStack() as stack:
        yield Prefect(tmp_path_factory.mktemp("prefect"), stack)


@pytest.fixture(scope="session")
def run_warm(tmp_path_factory):
    """Does as `subprocess.run` for the command line, but sooner; see warm_python.py."""
    streams = [tmp_path_factory.mktemp("stream") / name for name in ("in", "out", "err")]
    program = [sys.executable, "-P", Path(__file__).with_name("warm_python.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(program, **pipes) as python:

        def run(arguments, cwd, env=os.environ, input=""):
            for stream, content in zip(streams, [input, "", ""], strict=True):
                stream.write_text(content)
            request = {"arguments": arguments, "cwd": cwd, "env": dict(env), "streams": streams}
            print(json.dumps(request, default=str), file=python.stdin)
            status = int(python.stdout.readline())
            printed = [stream.read_text() for stream in streams[1:]]
            return subprocess.CompletedProcess(arguments, status, *printed)

        yield run


@pytest.fixture
def cli(tmp_path, run_warm):
    """Runs the command in a process of its own, in the test's folder. A `fresh` one starts anew."""

    def cli(*arguments, status=0, fresh=False, **options):
        arguments = list(map(str, arguments))
        if fresh:
            command = [sys.executable, "-m", "clintopics", *arguments]
            result = subprocess.run(
                command, cwd=tmp_path, capture_output=True, text=True, **options
            )
        else:
            result = run_warm(arguments, tmp_path, **options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return cli


@pytest.fixture(scope="session")
def empty_mlflow_store(tmp_path_factory):
    """MLflow takes seconds to make its tables. The tests of tracking make their own."""
    from mlflow import MlflowClient

    file = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{file}").search_experiments()
    return file


@pytest.fixture
def small_config(tmp_path, small_settings, empty_mlflow_store):
    shutil.copy(empty_mlflow_store, tmp_path)
    path = tmp_path / "clintopics.toml"
    path.write_text(commented_file(small_settings, tmp_path))
    return path


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    if not program:
        pytest.skip("Chromium is not installed; on Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def mlflow_process(arguments, port, health, folder, variables):
    """Runs one of MLflow's servers on 127.0.0.1 until the block ends."""
    command = [sys.executable, "-m", "mlflow", *arguments, "--host=127.0.0.1", f"--port={port}"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path} | variables
    with (folder / "mlflow.log").open("wb") as log:
        process = subprocess.Popen(
            command, cwd=folder, env=variables, stdout=log, stderr=log, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 240
        while True:
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/{health}"):
                break
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail((folder / "mlflow.log").read_text())
            time.sleep(0.2)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="session")
def start_mlflow():
    return mlflow_process


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory, empty_mlflow_store):
    """A real server that asks for a password, and keeps the artifacts behind its proxy."""
    folder = tmp_path_factory.mktemp("mlflow-server")
    shutil.copy(empty_mlflow_store, folder)
    (port,) = free_ports(1)
    password = "Zq7mlflowSecret"
    (folder / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///auth.db\n"
        f"admin_username = admin\nadmin_password = {password}\nauth_cache_ttl_seconds = 600\n"
    )
    variables = {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "only for this test",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    arguments = ["server", "--app-name=basic-auth", "--workers=1"]
    arguments += ["--backend-store-uri=sqlite:///mlflow.db", "--artifacts-destination=artifacts"]
    with mlflow_process(arguments, port, "health", folder, variables):
        url = f"http://admin:{password}@127.0.0.1:{port}"
        yield SimpleNamespace(folder=folder, port=port, password=password, url=url)


class Postgres:
    """A real server on 127.0.0.1 that asks for a password."""

    password = "Zq7-p@ss/wOrd"

    def __init__(self, port):
        self.bare = f"postgresql://reader@127.0.0.1:{port}/postgres"
        self.url = self.bare.replace("@", f":{quote(self.password, safe='')}@")

    def load(self, table, rows):
        with psycopg.connect(self.url) as connection:
            connection.execute(f"DROP TABLE IF EXISTS {table}")
            columns = ", ".join(f'"{name}" text' for name in rows[0])
            connection.execute(f"CREATE TABLE {table} ({columns})")
            with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows[1:]:
                    copy.write_row(row)


@pytest.fixture(scope="session")
def postgres():
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not any(found):
        pytest.skip("PostgreSQL is not installed; on Debian: apt-get install postgresql")
    programs = Path(next(filter(None, found))).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory(prefix="clintopics-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(Postgres.password)
        Path(folder, "password").chmod(0o644)

        def call(program, arguments, *more):
            command = [programs / program, "-D", "data", *arguments.split(), *more]
            subprocess.run(command, cwd=folder, user=user, check=True, capture_output=True)

        call("initdb", "-U reader -A scram-sha-256 --pwfile=password -E UTF8 --locale=C --no-sync")
        call("pg_ctl", "start -w -l log -o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield Postgres(port)
        finally:
            call("pg_ctl", "stop -m immediate")


def tables_of(run, *names):
    """Without what differs between equal runs."""
    found = {name: run.scan(name).collect().drop("run_id") for name in names or run.tables}
    if "metrics" in found:
        found["metrics"] = found["metrics"].filter(~pl.col("metric").str.contains("second"))
    return found


@pytest.fixture(scope="session")
def assert_same_tables():
    def check(first, second, *names):
        expected = tables_of(second, *names)
        for name, frame in tables_of(first, *names).items():
            assert frame.equals(expected[name]), name

    return check


@pytest.fixture
def night(stages, write_csv):
    """Runs on these rows of the example, by default with TPM alone."""

    def night(rows, overrides=None, **how):
        given = {"input.paths": [write_csv(rows)], "input.metadata": ["setting", "age"]}
        given |= TINY_MODELS | {"models": ["tpm"], "corpus.drop_templates": False}
        return stages(given | (overrides or {}), **how)

    return night


@pytest.fixture(scope="session")
def rows():
    return [note.row for note in example.generate(800)]


@pytest.fixture
def promote(tmp_path):
    from clintopics.tasks.publish.promotion import promote

    return lambda run_id: promote(
        load_settings(None, {"workspace": tmp_path / "workspace"}), run_id
    )
