"""What is planted in the input is found in the workspace's tables, and nowhere else."""

import json
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from mlflow import MlflowClient

import clintopics
from clintopics import example

pytestmark = pytest.mark.slow

NAME, NUMBER = "Zyxwquor", "90817263"
PLANTED = (NAME.lower(), NUMBER, "syn-n0", "syn-p0", "p@ss", "p%40ss", "xk4secret", "zq7mlflow")


def leaks(content):
    lower = content.lower()
    return [mark for mark in PLANTED if mark.encode() in lower]


def planted_rows():
    rows = [note.row for note in example.generate(200)]
    for row in rows:  # a name said again and again, in all the notes of one patient
        if row["patient_id"] == rows[0]["patient_id"]:
            row["text"] += f" {NAME} tremor, MRN{NUMBER}. {NAME} (ZQ) has {NAME}itis." * 20
            row["setting"] = f"{NAME} {NUMBER}"
    chance = random.Random(0)
    return [row | {"chart": str(int(NUMBER) + chance.choice([-7301, 0, 0, 5113]))} for row in rows]


def test_nothing_private_leaves_the_workspace(
    prefect, mlflow_server, postgres, cli, small_config, write_csv, tmp_path, inbox
):
    rows, printed = planted_rows(), []

    def run(*arguments, status=0):
        told = "-s", f"notify.urls={inbox.url}"
        told += "-s", "signals.watch=tremor"
        told += "-s", "tracking.send_weights=true", "-s", "tracking.experiment=private"
        environment = prefect.environment | {"MLFLOW_TRACKING_URI": mlflow_server.url}
        result = cli("run", *arguments, *told, status=status, env=environment)
        printed.append(result.stdout + result.stderr)

    notes = write_csv(rows)
    with notes.open("a") as file:
        file.write(f"{NAME},{NUMBER}\n")
    run(notes, "-s", 'input.metadata=["setting", "chart"]')
    published = clintopics.load(tmp_path / "workspace")
    assert published.rejected["reason"].to_list() == ["wrong_cell_count"]
    assert leaks(published.notes.write_json().encode()) == list(PLANTED[:4])

    run(notes, "-s", "input.max_rejected=0", status=2)
    with notes.open("a") as file:
        file.write(f'{NUMBER},"{NAME} was cut')
    run(notes, status=2)
    (tmp_path / "headless.csv").write_text(f"{NAME},cough\n")
    run("headless.csv", status=2)
    (tmp_path / f"{NAME}-{NUMBER}.txt").write_text("cough")
    run(f"{NAME}-{NUMBER}.txt", "-u", "ingest", "-s", "input.metadata=[]")

    postgres.load("notes", [list(rows[0]), *(list(row.values()) for row in rows[::-1])])
    query = f"input.query=SELECT * FROM notes WHERE note_id <> '{NAME}'"
    run(write_csv(rows[:140]), "-s", "models=tpm")  # it is held back
    run(postgres.url, "-s", query, "-s", "models=tpm", "-s", "gate.enabled=false")
    assert inbox.kinds() == ["failure"] * 3 + ["warning", "success", "info"]  # of new signals
    many = "FROM notes, generate_series(1, 3) WHERE"  # it fails in a later batch, inside the flow
    run(
        postgres.url,
        "-s",
        f"input.query=SELECT notes.* {many} length(setting) < 17 OR setting::int > 0",
        status=2,
    )

    with closing(sqlite3.connect(prefect.folder / "prefect.db")) as database:
        stored = "SELECT count(*) FROM flow_run_state WHERE message LIKE '%cut short%'"
        assert database.execute(stored).fetchone() == (1,)
    client = MlflowClient(mlflow_server.url)
    records = client.search_runs([client.get_experiment_by_name("private").experiment_id])
    assert sum("reason" in record.data.tags for record in records) == 4
    assert sum(bool(record.inputs.dataset_inputs) for record in records) >= 3
    time.sleep(3)  # task runs and logs reach the server a moment late
    runs = list((tmp_path / "workspace/runs").iterdir())
    searched = [
        *prefect.folder.rglob("*"),
        *mlflow_server.folder.glob("mlflow.*"),
        *tmp_path.glob("workspace/attempts/*"),
        *tmp_path.glob("workspace/*.json"),
        *mlflow_server.folder.glob("artifacts/**/*"),
        *(path for run in runs for path in [*run.glob("*.*"), *run.glob("models/**/*")]),
    ]
    names = {path.name for path in searched}
    assert {
        "prefect.db",
        "server.log",
        "mlflow.db",
        "topics.txt",
        "brief.md",
        "report.html",
        "weights.safetensors",
    } <= names
    assert {
        p: leaks(p.read_bytes()) for p in searched if p.is_file() and leaks(p.read_bytes())
    } == {}
    printed += [cli("brief").stdout, cli("brief", "--json").stdout]
    assert "Tremor: no patients, or too few to count" in printed[-2]
    printed += [cli("runs").stdout, cli("status", status=3).stdout, json.dumps(inbox.messages)]
    assert leaks("".join(printed).encode()) == []
    stored = [file for file in (tmp_path / "workspace").rglob("*") if file.is_file()]
    assert not [file for file in stored if b"Xk4secret" in file.read_bytes()]
    for table in ("vocabulary", "phrases", "topics", "topic_terms", "metadata_terms", "signals"):
        assert leaks(getattr(published, table).write_json().encode()) == []


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_a_run_opens_no_connection_beyond_this_machine(small_config, tmp_path):
    """With no server given, so that Prefect's temporary one is traced too."""
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-s0",
        "-etrace=connect,bind,sendto,sendmsg",
        "-otrace",
    ]
    command = [*trace, sys.executable, "-m", "clintopics", "run", "--json"]
    printed = subprocess.check_output(command, cwd=tmp_path, timeout=900)
    assert json.loads(printed)["status"] == "promoted"
    found = re.findall(
        r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()
    )
    assert "127.0.0.1" in found
    assert set(found) <= {"127.0.0.1", "::1"}
