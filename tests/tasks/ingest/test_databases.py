import os
import sqlite3
from contextlib import closing

import pytest

from clintopics import InputError, SettingsError, StageError
from clintopics.tasks.execution.time_limit import time_limit
from clintopics.tasks.ingest.sources import databases

NOTES = [
    ["note_id", "visit", "text"],
    *([f"{n:03}", str(n % 2), f"SECRET {n}"] for n in range(450)),
]
CODES = [["visit", "code"], ["1", "I10"], ["1", "E11"]]


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, put, encode):
    if request.param == "sqlite":
        put({"h.db": encode.db(NOTES, codes=CODES)})
        return "h.db"
    postgres = request.getfixturevalue("postgres")
    postgres.load("notes", NOTES)
    postgres.load("codes", CODES)
    return postgres.url


def test_a_query_is_read_past_one_batch_and_joined(read, database):
    join = {"query": "SELECT * FROM codes", "on": "visit", "columns": ["code"]}
    query = "SELECT * FROM notes WHERE text LIKE 'SECRET%' ORDER BY note_id;"
    notes = read(None, database, query=query, joins=[join])[1]
    assert [note.note_id for note in notes] == [row[0] for row in NOTES[1:]]
    assert [note.metadata["code"] for note in notes[:2]] == [None, ["E11", "I10"]]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM notes RETURNING text",
        "SELECT text FROM notes; DELETE FROM notes",
        "SELECT text FROM notes WHERE 'SECRET' 'x' y z",
        "SELECT json(text) AS text FROM notes",
    ],
)
def test_a_query_can_neither_write_nor_leak(read, database, query):
    with pytest.raises(InputError, match=r"Check input\.query") as raised:
        read(None, database, query=query)
    assert "SECRET" not in str(raised.value)
    assert len(read(None, database, table="notes")[1]) == 450


def test_a_missing_column_is_named(read, database):
    with pytest.raises(InputError, match="txet"):
        read(None, database, query="SELECT txet FROM notes")


def test_sqlite_finds_its_table_of_notes(read, encode):
    assert len(read(encode.db(NOTES, codes=CODES), "h.sqlite")[1]) == 450


def test_faults_of_a_connection_are_told_without_the_password(read, postgres, ports):
    faults = {
        postgres.bare.replace("@", ":hunter2@"): "wants another password",
        postgres.url + "x": "no such database",
        f"postgresql://reader@127.0.0.1:{ports[0]}/a?password=hunter2": "does not answer",
    }
    for address, message in faults.items():
        with pytest.raises(InputError, match=message) as raised:
            read(None, address, table="notes")
        assert "hunter2" not in str(raised.value)
        assert "wOrd" not in str(raised.value)
    with pytest.raises(SettingsError, match=r"input\.table"):
        read(None, postgres.url)


ENDLESS = {
    "h.db": "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT max(1) text FROM n",
    "postgresql": "SELECT pg_sleep(600)::text AS text",
}


def test_a_query_that_gives_nothing_is_stopped(read, database, monkeypatch):
    monkeypatch.setattr(databases, "_SILENCE_SECONDS", 0.3)
    with pytest.raises(StageError, match="gave no rows for an hour"):
        read(None, database, query=ENDLESS[database.partition(":")[0]])


def test_the_runs_time_limit_stops_a_query(read, database):
    with pytest.raises(StageError, match="too long"), time_limit(0.3, "too long"):
        read(None, database, query=ENDLESS[database.partition(":")[0]])


def test_sqlite_in_wal_mode(read, put, encode, tmp_path, monkeypatch):
    put({"in/h.db": encode.db(NOTES)})
    with closing(sqlite3.connect(tmp_path / "in/h.db", isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("INSERT INTO notes VALUES ('new', '1', 'only in the log')")
        _, notes, rejected = read(None, "in")
        assert (len(notes), rejected) == (451, [])

    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write in a read-only folder
    assert len(read(None, "in")[1]) == 451
    assert [file.name for file in (tmp_path / "in").iterdir()] == ["h.db"]


def test_a_query_may_have_lines_of_dashes_after_a_semicolon(read, encode):
    dashes = "-" * 80
    query = f"SELECT * -- all of them;\n{dashes}\nFROM notes;\n{dashes}\n"
    assert len(read(encode.db(NOTES), "h.db", query=query)[1]) == 450
