"""Each format gives back the notes that were written in it."""

import base64
import json
import shutil
from datetime import date, datetime

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clintopics import InputError
from clintopics.tasks.ingest.cells import as_text
from clintopics.tasks.ingest.sources.parquet import _as_strings

ROWS = [["note_id", "text"], ["007", 'Café "au lait", 5\'10"\r\nspots; ok'], ["7", "second\tnote"]]

any_text = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)


def texts(*unwritable):
    """A text that only spells a missing value, such as NULL, is rejected as empty."""
    letters = st.characters(codec="utf-8", exclude_characters="".join(unwritable))
    awkward = st.sampled_from([",", '"', "\n", "\r\n", "\t", ";", "=", "<", "&", "text", "\\"])
    text = st.lists(letters | awkward, max_size=30).map("".join)
    return st.lists(st.tuples(text, text).map("note".join), min_size=1, max_size=4)


def as_rows(notes):
    return [["note_id", "text"], *([str(n), text] for n, text in enumerate(notes))]


def pairs(result):
    return [[note.note_id, note.text] for note in result[1]]


CONTROL = "".join(chr(code) for code in [*range(32), 0xFFFE, 0xFFFF] if chr(code) not in "\t\n\r")
UNWRITABLE = {"xml": CONTROL, "xlsx": "\0\x1a\x1b\x1c\x1d\x1e\x1f\ufffe\uffff"}
NAMES = "csv tsv csv.gz csv.zip json json.gz jsonl jsonl.gz parquet parquet.zip xlsx xls db xml"


@pytest.mark.parametrize("suffix", NAMES.split())
@any_text
@given(data=st.data())
def test_any_text_is_read_back(read, encode, suffix, data):
    rows, name = as_rows(data.draw(texts(UNWRITABLE.get(suffix, "")))), f"notes.{suffix}"
    assert pairs(read(encode(rows, name), name)) == rows[1:]


@any_text
@given(notes=texts(CONTROL, "\ufeff"))
def test_any_text_is_read_back_from_a_folder(read, put, tmp_path, notes):
    shutil.rmtree(tmp_path / "in", ignore_errors=True)
    put({f"in/{n}.txt": text for n, text in enumerate(notes)})
    assert pairs(read(None, "in")) == as_rows(notes)[1:]


@any_text
@given(notes=texts("\0"))
def test_any_text_is_read_back_from_postgresql(read, postgres, notes):
    postgres.load("notes", as_rows(notes))
    assert pairs(read(None, postgres.url, table="notes")) == as_rows(notes)[1:]


@any_text
@given(notes=texts("\ufeff"))
def test_any_text_is_read_back_from_fhir(read, notes):
    lines = []
    for n, text in enumerate(notes):
        data = base64.b64encode(text.encode()).decode()
        content = [{"attachment": {"contentType": "text/plain; charset=utf-8", "data": data}}]
        lines.append(json.dumps({"resourceType": "DocumentReference", "id": n, "content": content}))
    assert pairs(read("\n".join(lines), "n.ndjson")) == as_rows(notes)[1:]


@any_text
@given(notes=texts(), chance=st.randoms(use_true_random=False))
def test_any_text_is_read_back_from_shuffled_lines(read, encode, notes, chance):
    rows = [
        [str(n), start // 3 + 1, text[start : start + 3]]
        for n, text in enumerate(notes)
        for start in range(0, len(text), 3)
    ]
    chance.shuffle(rows)
    found = pairs(read(encode.csv([["NOTE_ID", "LINE", "NOTE_TEXT"], *rows])))
    assert sorted(found) == as_rows(notes)[1:]


@pytest.mark.parametrize(
    "saved",
    [
        {"delimiter": ";"},
        {"delimiter": "|"},
        {"lineterminator": "\r", "quoting": 1},
        {"above": [[]], "header": [" Note ID", "TEXT "], "between": [[], ["", ""]]},
        {"above": [["Notes"], ["Printed on the first, for ward 3"], []]},
        {"above": [["Ward 3, all notes", ""]], "delimiter": ";"},
        {"above": [["Report:", "monthly"]]},
        {"above": [["sep=", ""]], "delimiter": ";"},
        {"header": ["note_id", "text", ""]},
        *(
            {"encoding": name}
            for name in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
        ),
        {"delimiter": "\t", "encoding": "utf-16", "name": "notes.txt"},
        {"name": "NOTES.CSV"},
    ],
    ids=str,
)
def test_usual_ways_of_saving_give_the_same_notes(read, encode, saved):
    options = dict(saved)
    rows = [*options.pop("above", []), options.pop("header", ROWS[0]), ROWS[1]]
    rows += [*options.pop("between", []), ROWS[2]]
    encoding, name = options.pop("encoding", "utf-8"), options.pop("name", "notes.csv")
    result = read(encode.csv(rows, **options).decode().encode(encoding), name)
    assert (pairs(result), result[2]) == (ROWS[1:], [])


@pytest.mark.parametrize(
    ("content", "given", "text"),
    [
        ('id, text\n1, "a, b"\n', {}, "a, b"),
        ("text\nfever, cough; rash\n", {}, "fever, cough; rash"),
        ("id,text\n1,5'10\" tall\n", {}, "5'10\" tall"),
        ('id,text\n1,"a \\"b\\" c"\n', {"quoting": "backslash"}, 'a "b" c'),
        ('id\ttext\n1\t"Dizzy" she says\n', {"quoting": "none"}, '"Dizzy" she says'),
        (b"id,text\n1,caf\xe9 \x92\x81\n", {}, "café ’\x81"),
        (b"id,text\n1,caf\xe9", {}, "café"),
    ],
)
def test_csv_as_other_programs_write_it(read, content, given, text):
    assert [note.text for note in read(content, **given)[1]] == [text]


def test_a_header_repeated_by_joining_files_is_no_note(read):
    assert read("id,text\n1,a\n\ufeffid,text\n2,b\n")[2] == [(2, "repeated_header")]


def test_a_cell_that_spells_a_column_name_is_not_taken_for_the_header(read):
    with pytest.raises(InputError, match="Its columns are: story, kind"):
        read("story,kind\ncough,report\nfever,letter\n")


def test_quoted_line_breaks_survive_in_a_large_file(read, encode):
    rows = [[str(n), f'line, "one"\r\nline two {n} ' * 300] for n in range(500)]
    assert pairs(read(encode.csv([ROWS[0], *rows]))) == rows
    assert pairs(read(encode.json([ROWS[0], *rows]), "n.json")) == rows


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "lines"])
def test_json_as_pandas_writes_it(read, encode, orient):
    frame = pd.DataFrame(encode.records(ROWS)).assign(date=pd.Timestamp("2024-03-04"))
    options = {"orient": "records", "lines": True} if orient == "lines" else {"orient": orient}
    result = read(frame.to_json(**options), "n.json")
    assert (pairs(result), result[1][0].date) == (ROWS[1:], date(2024, 3, 4))


@pytest.mark.parametrize(
    ("wrap", "given"),
    [
        (lambda records: {"count": 2, "clinical_notes": records}, {}),
        (lambda records: {"letters": records}, {}),
        (lambda records: {"count": 2, "letters": records}, {"table": "letters"}),
    ],
)
def test_json_records_under_a_key(read, encode, wrap, given):
    assert pairs(read(json.dumps(wrap(encode.records(ROWS))), "n.json", **given)) == ROWS[1:]


def test_nested_keys_are_columns(read, tmp_path):
    records = [{"text": "a", "patient": {"id": "p", "sex": "F"}}, {"text": "b", "patient": None}]
    pl.DataFrame(records).write_parquet(tmp_path / "n.parquet")
    for content, name in (json.dumps(records), "n.json"), (None, "n.parquet"):
        notes = read(content, name, metadata=["patient.sex"])[1]
        assert [(n.patient_id, n.metadata["patient.sex"]) for n in notes] == [
            ("p", "F"),
            (None, None),
        ]


def test_a_workbook_with_a_cover_sheet_a_title_and_typed_cells(read, encode, tmp_path):
    rows = [["Ward 3"], [], [None, "id", "date", "age", "text"]]
    rows += [[None, 7, datetime(2024, 3, 4, 9), 41, "cough"], [None, 8, None, None, "#NAME?"]]
    (tmp_path / "n.xlsx").write_bytes(encode.xlsx(rows, Cover=[["Exported", "today"]]))
    book = openpyxl.load_workbook(tmp_path / "n.xlsx")
    book["Notes"]["B4"].number_format = "000"
    book.save(tmp_path / "n.xlsx")
    reading, (note,), rejected = read(None, "n.xlsx", metadata=["age"])
    assert (note.note_id, note.date, note.metadata) == ("007", date(2024, 3, 4), {"age": 41})
    assert rejected == [(2, "spreadsheet_error")]
    assert reading.layout.unread == [f"{tmp_path}/n.xlsx/Cover"]
    with pytest.raises(InputError, match=r"no sheet 'Note'\. Did you mean 'Notes'"):
        read(None, "n.xlsx", table="Note")


def test_a_note_that_excel_cut_off_is_pointed_out(read):
    assert "where Excel cuts" in read("text\n" + "a" * 32_767)[0].warnings()[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("n.csv", "", "is empty"),
        ("n.csv", "id,text\n", "a header but no records"),
        ("n.csv", "id,story\n1,SECRET\n", "Its columns are: id, story.*input.text"),
        ("n.csv", "Pat Nr;Seen By\n1;SECRET\n", "Its columns are: Pat Nr, Seen By"),
        ("n.csv", "1,SECRET has a cough\n", "must stand in a header row"),
        ("n.csv", "Ann SECRET,rash,NA\nBo,gout,41\n", "must stand in a header row"),
        ("n.csv", "Ann SECRET,cough\n", "must stand in a header row"),
        ("n.csv", 'id,text\n1,"a\nb"\n2,"SECRET', "ends inside a quoted cell of record 2"),
        ("n.csv", 'id,text\n1,"SECRET "x" y"\n', "not doubled inside a quoted cell of record 1"),
        ("n.csv", "text,note_text\na,b\n", "could be the text column"),
        ("n.csv", "text,text\na,b\n", "2 columns called"),
        ("n.csv", "id,text\n1,\n", r"was rejected \(1 empty_text\)"),
        ("n.csv", "text\né é SECRET".encode() + b"\xff", "mixes encodings"),
        ("n.parquet", "SECRET", "not parquet"),
        ("n.xlsx", "SECRET", "cut short or damaged"),
        ("n.xls", b"\xd0\xcf\x11\xe0SECRET", "damaged or protected"),
        ("n.db", "SECRET" * 99, "not a database"),
        ("n.jsonl", "SECRET", "No record of .* is a JSON object"),
        ("n.json", '[{"text": "a"}, {"text": "SECRET', "not valid JSON after 1 record"),
        ("n.xml", '<R><doc id="1"><text>a</text></doc><doc id="2">SECRET', "after 1 record"),
        ("n.docx", "SECRET", "Cannot tell the format"),
        ("absent.csv", None, "does not exist"),
    ],
)
def test_an_unreadable_file_is_named_and_never_quoted(read, name, content, message):
    with pytest.raises(InputError, match=message) as raised:
        read(content, name)
    assert name in str(raised.value)
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize("suffix", ["csv.gz", "jsonl.gz", "csv.zip", "parquet", "xlsx", "json"])
def test_half_a_file_is_an_error_that_names_it(read, encode, suffix):
    content = encode(as_rows(f"note {n * n}" for n in range(900)), f"n.{suffix}")
    with pytest.raises(InputError, match=rf"n\.{suffix}.* cut short"):
        read(content[: len(content) // 2], f"n.{suffix}")


def test_json_lines_that_are_cut_short_stop_the_reading(read):
    with pytest.raises(InputError, match=r"n\.jsonl is cut short .* after 1 record"):
        read('{"text": "cough"}\n{"text": "fev', "n.jsonl")


def test_json_records_keyed_by_their_ids(read):
    notes = read('{"n1": {"text": "cough"}, "n2": {"text": "rash", "age": 4}}', "n.json")[1]
    assert [(note.note_id, note.text) for note in notes] == [("n1", "cough"), ("n2", "rash")]


def test_xml_records_inside_an_element_with_an_id_stay_apart(read):
    content = '<note id="1"><text>cough</text></note><note id="2"><text>rash</text></note>'
    notes = read(f'<document id="batch">{content}</document>', "n.xml")[1]
    assert [(note.note_id, note.text) for note in notes] == [("1", "cough"), ("2", "rash")]


def test_xml_records_without_ids_are_not_taken_for_one_note(read):
    content = "<row><id>1</id><text>cough</text></row><row><id>2</id><text>rash</text></row>"
    with pytest.raises(InputError, match="1 several_notes_without_ids"):
        read(f"<rows>{content}</rows>", "n.xml")


def test_a_table_named_txt_is_not_taken_for_one_note(read):
    with pytest.raises(InputError, match=r"columns are: note_id, mrn, remarks\..*input\.text"):
        read("note_id\tmrn\tremarks\n1\t7\tcough\n", "n.txt")
    _, notes, rejected = read("note_id\ttext\n1\n2\trash\n", "n.txt")
    assert ([note.text for note in notes], rejected) == (["rash"], [(1, "wrong_cell_count")])


def test_json_lines_may_end_in_commas(read):
    notes = read('{"text": "cough"},\n{"text": "rash"},', "n.jsonl")[1]
    assert [note.text for note in notes] == ["cough", "rash"]


def test_a_table_named_txt_with_unknown_columns_gets_a_question(read):
    content = "EVENT_KEY|KIND|FREE_WORDS\n1|D|The pump alarmed.\n2|D|The lead broke.\n"
    with pytest.raises(InputError, match=r"EVENT_KEY, KIND, FREE_WORDS.*input\.text"):
        read(content, "n.txt")
    prose = "Fever, cough, rash\nNo pain, nausea, chills\nRest, fluids, review\n"
    assert read(prose, "n.txt")[1][0].text == prose


def test_quotes_that_swallow_rows_name_the_setting(read):
    content = 'id\tmrn\ttext\n9\tA\t"Dizzy, he says.\n10\tB\tRash.\n11\tC\tA cut of 3"\n'
    with pytest.raises(InputError, match=r"record 1 seems to hold other.*input\.quoting=none"):
        read(content, "n.tsv")
    assert len(read(content, "n.tsv", quoting="none")[1]) == 3
    assert len(read(content, "n.tsv", quoting="doubled")[1]) == 1
    assert len(read('id,text\n1,"Seen today.\nFever, no rash"\n')[1]) == 1


def test_a_last_row_without_its_cells_and_its_line_end_was_cut(read):
    content = "id,text,unit\n1,Rash.,ward\n2,Whee"
    with pytest.raises(InputError, match="cut short: its last record lacks cells"):
        read(content)
    assert read(content + "\n")[2] == [(2, "wrong_cell_count")]


def test_several_text_columns_are_sections(read):
    content = "id,findings,final_impression\n1,<p>Clear.</p>,Normal.\n2,,Effusion.\n3,,\n"
    _, notes, rejected = read(content, text=["findings", "final_impression"])
    assert [note.text for note in notes] == [
        "Findings:\nClear.\n\nFinal impression:\nNormal.",
        "Final impression:\nEffusion.",
    ]
    assert rejected == [(3, "empty_text")]


def test_a_key_with_a_dot_hides_no_other(read):
    assert read('{"text": "rash", "text.source": "typed"}', "n.jsonl")[1][0].text == "rash"


@pytest.mark.parametrize("given", [{}, {"patient": "mrn"}])
def test_a_json_key_that_comes_late_is_not_lost(read, given):
    records = [{"text": f"note {n}"} for n in range(1000)] + [{"text": "last", "mrn": "7"}]
    assert read(json.dumps(records), "n.json", **given)[1][-1].patient_id == "7"


def test_json_may_hold_nan_and_line_breaks_as_python_writes_them(read):
    (note,) = read('[{"text": "a\nb", "age": NaN}]', "n.json", metadata=["age"])[1]
    assert (note.text, note.metadata) == ("a\nb", {"age": None})


def test_decimal_ids_are_whole(read, tmp_path):
    frame = pl.DataFrame({"id": [7], "mrn": [120], "text": ["rash"]})
    frame.cast({"id": pl.Decimal(38, 10), "mrn": pl.Decimal(9, 2)}).write_parquet(tmp_path / "n.pq")
    assert [(note.note_id, note.patient_id) for note in read(None, "n.pq")[1]] == [("7", "120")]


def test_a_typed_number_is_not_read_by_the_decimal_mark_of_its_column(read, encode):
    content = encode.xlsx([["text", "dose"], ["a", 1.234], ["b", "12,5"]])
    notes = read(content, "n.xlsx", metadata=["dose"])[1]
    assert [note.metadata["dose"] for note in notes] == [1.234, 12.5]


@pytest.mark.parametrize(
    "header", [",Story", "Story,2nd reader (if there is one)", "#,Story,% seen"]
)
def test_unusual_names_are_listed_with_the_setting(read, header):
    with pytest.raises(InputError, match=r"Its columns are: .*Story, .*Ward.*input\.text"):
        read(f"{header},Ward\n1,2,3,4\n")


@pytest.mark.parametrize(
    "content",
    [
        'mrn\ttext\nAAA\t"Dizzy\nBBB\tRash\nCCC\tA cut of 3"\n',
        'text\tmrn\n"Dizzy\t1\nRash\t2\nA cut of 3"\t3\n',
    ],
)
def test_swallowed_rows_are_noticed_in_any_layout(read, content):
    with pytest.raises(InputError, match=r"input\.quoting"):
        read(content, "n.tsv")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("n.csv", 'id,text\n1,"Metformin started.\n1,000 mg daily"\n '),
        ("n.txt", "Name:\tAnn Lee\nSex:\tF\nWard:\tICU\n\nWheeze.\n"),
    ],
)
def test_a_note_that_looks_like_a_table_is_one_note(read, name, content):
    assert len(read(content, name)[1]) == 1


def test_encodings_that_are_mixed_far_apart_are_noticed(read):
    content = b"text\ncaf\xe9\n" + b"plain\n" * 100_000 + "Ménière\n".encode()
    with pytest.raises(InputError, match="mixes encodings"):
        read(content)


@pytest.mark.parametrize(
    "cells",
    [
        [7, None, -(2**63)],
        [7.0, 0.5, None, float("nan"), 7.0],
        [date(2024, 2, 29), None],
        ["é", None],
    ],
)
def test_a_typed_column_of_parquet_gives_the_text_of_its_cells(cells):
    assert _as_strings(pa.array(cells)).to_pylist() == [as_text(cell) for cell in cells]
