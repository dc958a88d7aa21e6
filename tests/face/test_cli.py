import json
import os
import subprocess
import sys
import tomllib

import pytest

from clintopics import telemetry
from clintopics.tasks.config.loading import load_settings

HEAVY = {"torch", "spacy", "prefect", "mlflow", "numba"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "No input"),
        (["run", "absent.csv"], "does not exist"),
        (["run", "notes.csv", "--set", "tpm.topic=3"], "Did you mean 'tpm.topics'"),
        (["run", "notes.csv", "--set", "input.text=txet"], "Did you mean 'text'"),
        (["run", "notes.csv", "--set", "topics"], "KEY=VALUE"),
        (["run", "notes.csv", "--set", "phrases.skip_sections=family"], "family_history"),
        (["run", "notes.csv", "--set", "phrases.lexicons=own.csv"], "own.csv does not exist"),
        (["run", "notes.csv", "--config", "absent.toml"], "Cannot read the settings file"),
        (["run", "notes.csv", "--workspace", "notes.csv"], "as the workspace"),
        (["topics"], "no finished run"),
        (["serve"], "clintopics init"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(cli, write_csv, tmp_path, arguments, message):
    write_csv([{"text": "cough"}])
    result = cli(*arguments, status=2)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.csv"]


def test_an_escape_code_in_a_columns_name_stays_text(cli, write_csv):
    notes = write_csv([{"text": "cough", "odd\x1b[2J": "a"}])
    for setting, status in (("seed=1", 0), ("input.text=none", 2), ("input.metadata=odd2J", 0)):
        result = cli("preview", notes, "--set", setting, status=status)
        shown = result.stdout + result.stderr
        assert "odd" in shown
        assert "\x1b" not in shown


def test_preview_shows_how_the_input_is_understood_and_writes_nothing(cli, write_csv, tmp_path):
    row = {
        "note_id": "007",
        "Patient ID": "p",
        "date": "2024-01-31",
        "text": "[bold]a\x1b[2J",
        "unit": "=1+1",
    }
    notes = write_csv([row, row | {"note_id": "8", "text": ""}, row | {"note_id": "9"}])
    found = json.loads(
        cli("preview", notes, "-s", "input.metadata=unit", "--rows", 1, "--json").stdout
    )
    assert (found["format"], found["note_count"], found["rejected_count"]) == ("csv", 2, 1)
    assert found["columns"]["patient"] == "Patient ID"
    assert found["notes"] == [
        {
            "note_id": "007",
            "patient_id": "p",
            "date": "2024-01-31",
            "text": row["text"],
            "metadata": {"unit": "=1+1"},
        }
    ]
    shown = cli("preview", notes).stdout
    assert "[bold]a [2J" in shown
    assert "1 empty_text, the first at record 2" in shown
    assert list(tmp_path.iterdir()) == [notes]


def test_topics(cli, example_run):
    workspace = example_run.path.parents[1]
    shown = cli("topics", "-w", workspace).stdout
    assert "synthetic" in shown
    assert "palpitations" in shown
    (topic,) = json.loads(
        cli("topics", "-w", workspace, "-m", "metrnn", "-t", 2, "-n", 3, "-j").stdout
    )["topics"]
    words = example_run.topic_terms.filter(model="metrnn", topic_id=2, kind="word")["term"]
    assert topic["words"] == words[:3].to_list()
    assert "It has: tpm, metrnn" in cli("topics", "-w", workspace, "-m", "lda", status=2).stderr


def test_quick_commands_import_nothing_heavy(cli, small_notes, example_run):
    for arguments in (
        ["--help"],
        ["preview", small_notes],
        ["topics", "-w", example_run.path.parents[1]],
    ):
        profiled = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        report = cli(*arguments, fresh=True, env=profiled).stderr
        imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
        assert "typer" in imported
        assert not imported & HEAVY


def test_init_writes_a_short_file_and_keeps_an_existing_file(cli, write_csv, tmp_path):
    notes = write_csv([{"Note Text": "cough", "subject_id": "1", "unit": "a"}])
    cli("init", notes.name, "--set", 'input.metadata=["unit"]')
    config = tmp_path / "clintopics.toml"
    chosen = {
        "paths": ["notes.csv"],
        "text": "Note Text",
        "patient": "subject_id",
        "metadata": ["unit"],
    }
    assert tomllib.loads(config.read_text())["input"] == chosen
    assert len(config.read_text().splitlines()) < 40
    assert load_settings(config).input.paths == [str(notes)]
    assert json.loads(cli("preview", "--json").stdout)["note_count"] == 1
    assert "--force" in cli("init", status=2).stderr


def test_phrases_reads_standard_input(cli):
    lines = cli(
        "phrases", "-", "--json", input="Denies SOB. Takes Cipro 500mg."
    ).stdout.splitlines()
    found = [(m["phrase"], m["group"], m["negated"]) for m in map(json.loads, lines)]
    assert found == [
        ("shortness of breath", "finding", True),
        ("ciprofloxacin 500 mg", "drug", False),
    ]


def test_phrases_highlights_by_group(cli, write_csv):
    notes = write_csv([{"text": "Asthma on albuterol"}])
    shown = cli("phrases", notes, env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}).stdout
    assert "\x1b[1;31mAsthma\x1b[0m on \x1b[1;32malbuterol" in shown


def test_importing_the_package_switches_telemetry_off():
    program = (
        "import clintopics, mlflow.telemetry.utils as m, prefect.settings as p;"
        "s = p.get_current_settings();"
        "print(m.is_telemetry_disabled(), s.server.analytics_enabled,"
        "s.cloud.enable_orchestration_telemetry)"
    )
    bare = {name: value for name, value in os.environ.items() if name not in telemetry.SWITCHES}
    printed = subprocess.check_output([sys.executable, "-c", program], env=bare, text=True)
    assert printed.split() == ["True", "False", "False"]


def test_init_prints_commands_that_can_be_copied(cli):
    assert "run --config 'my notes.toml'`" in cli("init", "--config", "my notes.toml").stdout
