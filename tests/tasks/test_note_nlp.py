"""The export has the columns and types of NOTE_NLP in OMOP CDM 5.4."""

import json

import duckdb
import pytest

from clintopics import SettingsError
from clintopics.flows.pipeline import retrain
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.note_nlp import write_note_nlp
from clintopics.tasks.stages import CHECK, Runner

NOTE_NLP = """
    note_nlp_id INTEGER PRIMARY KEY, note_id INTEGER NOT NULL, section_concept_id INTEGER,
    snippet VARCHAR CHECK (length(snippet) <= 250), "offset" VARCHAR CHECK (length("offset") <= 50),
    lexical_variant VARCHAR NOT NULL CHECK (length(lexical_variant) <= 250),
    note_nlp_concept_id INTEGER, note_nlp_source_concept_id INTEGER, nlp_system VARCHAR,
    nlp_date DATE NOT NULL, nlp_datetime TIMESTAMP,
    term_exists VARCHAR CHECK (length(term_exists) = 1), term_temporal VARCHAR,
    term_modifiers VARCHAR CHECK (length(term_modifiers) <= 2000)
"""
TEXTS = ["=1+1 Asthma. No rash.", "History of gout. " + "Well. " * 90 + "Allergic to codeine."]


@pytest.fixture
def tagged(tmp_path):
    def tagged(ids):
        rows = [{"note_id": key, "text": text} for key, text in zip(ids, TEXTS, strict=True)]
        file = tmp_path / "notes.json"
        file.write_text(json.dumps(rows))
        given = {"input.paths": file, "workspace": tmp_path / "workspace", "shard_characters": 10}
        return retrain(Runner(skip=[CHECK]), load_settings(None, given), until="phrases").run

    return tagged


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_it_loads_into_omops_table(tagged, tmp_path, suffix):
    file = tmp_path / f"note_nlp.{suffix}"
    assert write_note_nlp(tagged(["7", "8"]), file) == 4
    database = duckdb.connect()
    database.execute(f"CREATE TABLE note_nlp ({NOTE_NLP})")
    assert database.sql(f"FROM '{file}'").columns == database.table("note_nlp").columns
    database.execute(f"INSERT INTO note_nlp FROM '{file}'")
    columns = 'note_id, "offset", lexical_variant, term_exists, term_temporal'
    assert database.sql(f"SELECT {columns} FROM note_nlp ORDER BY note_nlp_id").fetchall() == [
        (7, "5", "Asthma", "Y", "present"),
        (7, "16", "rash", "N", "present"),
        (8, "11", "gout", "Y", "past"),
        (8, str(TEXTS[1].index("codeine")), "codeine", "N", "present"),
    ]
    [(snippet,)] = database.sql("SELECT snippet FROM note_nlp WHERE note_nlp_id = 1").fetchall()
    assert snippet == ("'" if suffix == "csv" else "") + TEXTS[0]


def test_ids_that_are_no_numbers_are_kept_with_a_warning(tagged, tmp_path, caplog):
    run = tagged(["007", "8"])
    write_note_nlp(run, tmp_path / "n.csv")
    assert "\n1,007," in (tmp_path / "n.csv").read_text()
    assert "whole number" in caplog.text
    with pytest.raises(SettingsError, match=r"\.csv or \.parquet"):
        write_note_nlp(run, tmp_path / "n.xlsx")


def test_the_command(cli, small_run, tmp_path):
    arguments = ["--workspace", small_run.path.parents[1], "--output", "n.parquet", "--json"]
    printed = json.loads(cli("export", "note_nlp", *arguments).stdout)
    assert printed["rows"] == len(small_run.mentions) > 0
    assert (tmp_path / "n.parquet").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["n.csv", "n.parquet"])
def test_it_replaces_only_an_earlier_export(tagged, tmp_path, name):
    run = tagged(["7", "8"])
    assert write_note_nlp(run, tmp_path / name) == write_note_nlp(run, tmp_path / name)
    (tmp_path / name).write_text("id,text\n1,mine\n")
    with pytest.raises(SettingsError, match="Choose another name"):
        write_note_nlp(run, tmp_path / name)
    assert "mine" in (tmp_path / name).read_text()
