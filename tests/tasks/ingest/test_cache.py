"""The input is read once, and a file that has not changed is not parsed again."""

import gzip
import hashlib
import random
import sqlite3

import pytest

from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.context import new_run
from clintopics.tasks.ingest.files import _Content
from clintopics.tasks.ingest.sources.base import Source
from clintopics.tasks.ingest.stage import ingest


def day(number, word="cough"):
    notes = ([f"{number}-{n}", f"SECRET {word} " * 20, "Ann Unused"] for n in range(200))
    return [["note_id", "text", "name"], *notes]


@pytest.fixture
def parsed(monkeypatch):
    """The names of the files whose rows have been parsed."""
    names = []
    rows = Source.rows

    def counted(source, columns):
        names.append(source.name.partition("/in/")[2].partition("/")[0])
        return rows(source, columns)

    monkeypatch.setattr(Source, "rows", counted)
    return names


@pytest.fixture
def ingested(tmp_path):
    def ingested(**more):
        given = {"input.paths": [tmp_path / "in"], "workspace": tmp_path / "workspace"} | more
        with new_run(load_settings(None, given)) as context:
            ingest(context)
            notes = context.run.scan("notes").drop("run_id").collect()
            return notes, context.run.draft_manifest().inputs

    return ingested


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
def test_only_new_and_changed_files_are_parsed(ingested, parsed, put, encode, tmp_path, suffix):
    put({f"in/{n}.{suffix}": encode(day(n), f"n.{suffix}") for n in (1, 2, 3)})
    first = ingested()
    parsed.clear()
    again = ingested()
    assert (parsed, again[0].equals(first[0]), again[1]) == ([], True, first[1])

    (tmp_path / f"in/1.{suffix}").unlink()
    put({f"in/{n}.{suffix}": encode(day(n, "fever"), f"n.{suffix}") for n in (3, 4)})  # one size
    notes, _ = ingested()
    assert parsed == [f"3.{suffix}", f"4.{suffix}"]
    assert notes["text"].str.contains("fever").to_list() == [False] * 200 + [True] * 400
    kept = list(tmp_path.glob("workspace/cache/input/*.arrow"))
    assert len(kept) == 3
    assert not any(b"Unused" in file.read_bytes() for file in kept)


def test_other_settings_and_a_damaged_entry_are_read_anew(ingested, put, encode, tmp_path):
    put({"in/1.csv": encode.csv(day(1))})
    notes, _ = ingested()
    (entry,) = tmp_path.glob("workspace/cache/input/*.arrow")
    entry.write_bytes(entry.read_bytes().replace(b"cough", b"fever"))
    assert ingested()[0].equals(notes)
    assert set(ingested(**{"input.text": "name"})[0]["text"]) == {"Ann Unused"}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "xml"])
def test_a_file_is_read_and_hashed_in_one_pass(ingested, put, encode, monkeypatch, suffix):
    rows = [["note_id", "text"], *([str(n), "cough " * 100] for n in range(5000))]
    content = encode(rows, f"n.{suffix}")
    put({f"in/n.{suffix}": content})
    sizes = []
    readinto = _Content.readinto
    monkeypatch.setattr(_Content, "readinto", lambda *a: sizes.append(readinto(*a)) or sizes[-1])
    _, (found,) = ingested()
    assert found.sha256 == hashlib.sha256(content).hexdigest()
    assert len(content) <= sum(sizes) < 1.2 * len(content)


def test_a_query_runs_once(ingested, put, encode, monkeypatch):
    put({"in/h.db": encode.db(day(1))})
    calls = []
    connect = sqlite3.connect

    def with_counter(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.create_function("counted", 1, lambda text: calls.append(1) or text)
        return connection

    monkeypatch.setattr(sqlite3, "connect", with_counter)
    ingested(**{"input.query": "SELECT counted(text) AS text FROM notes -- all"})
    assert len(calls) == 200


def test_a_files_id_follows_its_folder_and_a_cut_one_is_rejected(ingested, put, tmp_path):
    content = f"<r><TEXT>{random.Random(0).randbytes(30_000).hex(' ')}</TEXT></r>".encode()
    put(
        {"in/a/1.xml": content, "in/b/1.xml": content, "in/a/2.xml.gz": gzip.compress(content)[:-9]}
    )
    folders = [tmp_path / "in/a", tmp_path / "in/b"]
    assert ingested(**{"input.paths": folders[:1]})[0]["note_id"].to_list() == ["1"]
    assert ingested(**{"input.paths": folders})[0]["note_id"].to_list() == ["a/1", "b/1"]
