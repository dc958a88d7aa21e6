import csv
import gzip
import io
import json

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clintopics import InputError

ROWS = [["note_id", "text"], ["007", 'Café "au lait", 5\'10"\r\nspots; ok'], ["7", "second\tnote"]]


def as_csv(rows, **dialect):
    output = io.StringIO()
    csv.writer(output, **dialect).writerows(rows)
    return output.getvalue()


def encoded(rows, name):
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    if name.endswith(".parquet"):
        pl.DataFrame(records).write_parquet(output := io.BytesIO())
        return output.getvalue()
    if ".jsonl" in name:
        text = "\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    else:
        text = as_csv(rows, delimiter="\t" if ".tsv" in name else ",")
    return gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()


@pytest.mark.parametrize(
    "name", ["n.csv", "n.tsv", "n.csv.gz", "n.jsonl", "n.jsonl.gz", "n.parquet"]
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(texts=st.lists(st.text(min_size=1).filter(str.strip), min_size=1, max_size=4))
def test_any_text_is_read_back(read, name, texts):
    rows = [["note_id", "text"], *([str(n), text] for n, text in enumerate(texts))]
    assert [note.text for note in read(encoded(rows, name), name)[1]] == texts


@pytest.mark.parametrize(
    "content",
    [
        as_csv(ROWS, delimiter=";"),
        as_csv(ROWS, delimiter="|"),
        as_csv(ROWS, lineterminator="\r", quoting=csv.QUOTE_ALL),
        as_csv([[], [" Note ID", "TEXT "], [], ROWS[1], ["", ""], ROWS[2]]),
        as_csv(ROWS).encode("utf-8-sig"),
        as_csv(ROWS).encode("utf-16"),
        as_csv(ROWS).encode("cp1252"),
    ],
    ids=["semicolons", "pipes", "CR", "blank rows and case", "BOM", "UTF-16", "cp1252"],
)
def test_usual_ways_of_saving_give_the_same_notes(read, content):
    assert [[note.note_id, note.text] for note in read(content)[1]] == ROWS[1:]


def test_quoted_line_breaks_survive_in_a_large_file(read):
    rows = [[str(n), f'line, "one"\r\nline two {n} ' * 300] for n in range(500)]
    assert [[note.note_id, note.text] for note in read(as_csv([ROWS[0], *rows]))[1]] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("n.csv", "", "is empty"),
        ("n.csv", "id,text\n", "a header but no records"),
        ("n.csv", "id,story\n1,SECRET\n", "Its columns are: id, story.*input.text"),
        ("n.csv", "1,SECRET has a cough\n", "must start with a header row"),
        ("n.csv", 'id,text\n1,"a\nb"\n2,"SECRET', "ends inside a quoted cell of record 2"),
        ("n.csv", 'id,text\n1,"SECRET "x" y"\n', "not doubled inside a quoted cell of record 1"),
        ("n.csv", "text,note_text\na,b\n", "could be the text column"),
        ("n.csv", "id,text\n1,\n", r"was rejected \(1 empty_text\)"),
        ("n.csv", "text\né é SECRET".encode() + b"\xff", "not valid utf-8"),
        ("n.csv.gz", gzip.compress(b"text\n" + b"SECRET\n" * 9999)[:60], "cut short"),
        ("n.parquet", "SECRET", "not parquet"),
        ("n.jsonl", "SECRET", "No line of .* is a JSON object"),
        ("n.docx", "SECRET", "Cannot tell the format"),
        ("absent.csv", None, "does not exist"),
    ],
)
def test_an_unreadable_file_is_named_and_never_quoted(read, name, content, message):
    with pytest.raises(InputError, match=message) as raised:
        read(content, name)
    assert name in str(raised.value)
    assert "SECRET" not in str(raised.value).replace("test_an_unreadable", "")


def test_a_folder_and_a_glob_are_read_in_order(read, tmp_path):
    (tmp_path / "in/later").mkdir(parents=True)
    (tmp_path / "in/a.csv").write_text("text\nfirst\n")
    (tmp_path / "in/later/b.jsonl").write_text('{"note_text": "second"}')
    (tmp_path / "in/.DS_Store").write_bytes(b"\0")
    assert [note.text for note in read(None, "in")[1]] == ["first", "second"]
    assert [note.text for note in read(None, "in/**/*.jsonl")[1]] == ["second"]


def test_files_must_agree_on_having_patients(read, tmp_path):
    (tmp_path / "a.csv").write_text("text,patient_id\nfirst,1\n")
    (tmp_path / "b.csv").write_text("text\nsecond\n")
    with pytest.raises(InputError, match=r"b\.csv has no patient column"):
        read(None, "*.csv")
