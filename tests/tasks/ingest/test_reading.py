import json
from datetime import date

import polars as pl
import pytest

from clintopics import InputError, SettingsError
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.reading import Reading
from clintopics.tasks.workspace.digests import digest, text_digest


def column(read, cells, **settings):
    lines = "\n".join(json.dumps({"text": f"note {n}", "f": cell}) for n, cell in enumerate(cells))
    reading, notes, _ = read(lines, "n.jsonl", metadata=["f"], **settings)
    return reading.kinds["f"], [note.metadata["f"] for note in notes], reading.warnings()


def test_every_record_is_a_note_or_a_rejection(read):
    content = "id,text\n1,cough\n2, \n,fever\n1,cough\n1,rash\n3\n4,a,b\n5,pain,\n"
    reading, notes, rejected = read(content)
    assert [note.record for note in notes] == [1, 8]
    assert rejected == [
        (2, "empty_text"),
        (3, "missing_id"),
        (4, "repeated_note"),
        (5, "id_has_another_text"),
        (6, "wrong_cell_count"),
        (7, "wrong_cell_count"),
    ]
    assert reading.accounts.records == 8


def test_bad_json_lines_are_rejected(read):
    content = '{"text": "a \\ud800"}\n{broken\n[1]\n{"text": ["a"]}\n'
    _, notes, rejected = read(content, "n.jsonl")
    assert [note.text for note in notes] == ["a ?"]
    assert rejected == [(2, "invalid_json"), (3, "invalid_json"), (4, "text_is_not_a_string")]


def test_without_an_id_column_ids_come_from_content_and_are_distinct(read):
    ids = [note.note_id for note in read("text\na\nb\na\n")[1]]
    assert len(set(ids)) == 3
    assert read("text\nb\n")[1][0].note_id == ids[1]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (
            [" Cardiology", "cardiology", "Cardiology", ""],
            "categorical",
            ["Cardiology"] * 3 + [None],
        ),
        (["0117", "117"], "categorical", ["0117", "117"]),
        (["ＩＣＵ", "ICU", "ED"], "categorical", ["ICU", "ICU", "ED"]),
        ([True, False], "categorical", ["true", "false"]),
        (["41", 7.5, "", "NA", "2,5", "300"], "numeric", [41, 7.5, None, None, 2.5, 300]),
        (["b|a|b", "c; a", None], "multi-label", [["a", "b"], ["a", "c"], None]),
        ([["b", "a"], [], "['c']"], "multi-label", [["a", "b"], None, ["c"]]),
        (["[\"Bell's palsy\", 'gout']"], "multi-label", [["Bell's palsy", "gout"]]),
        ([[4019, 250], [428, 1]], "multi-label", [["250", "4019"], ["1", "428"]]),
        ([[0.5, 1], "[2, 3.5]", None], "vector", [[0.5, 1], [2, 3.5], None]),
    ],
)
def test_a_fields_kind_is_told_from_its_cells(read, cells, kind, values):
    assert column(read, cells) == (kind, values, [])


def test_a_kind_can_be_given(read):
    assert column(read, ["4019", "a|b"], kinds={"f": "categorical"})[1] == ["4019", "a|b"]
    assert column(read, ["1|0", [0, 1]], kinds={"f": "vector"})[1] == [[1, 0], [0, 1]]


@pytest.mark.parametrize("cells", [[*range(20), "unknown"], [[0.5, 1], [1.5, 2], [0.5]]])
def test_a_cell_of_the_wrong_kind_is_missing_and_counted(read, cells):
    _, values, (warning,) = column(read, cells)
    assert values[-1] is None
    assert warning.startswith("1 cell(s) of 'f'")


def test_identical_texts_can_share_their_labels(read):
    content = "text,unit,age\nsame text,Surgery,1\nother,Urology,2\nsame  text,Urology,3\n"
    reading, notes, _ = read(content, metadata=["unit", "age"], merge_labels=True)
    both = ["Surgery", "Urology"]
    assert [note.metadata["unit"] for note in notes] == [both, ["Urology"], both]
    assert [note.metadata["age"] for note in notes] == [1, 2, 3]
    assert reading.kinds == {"unit": "multi-label", "age": "numeric"}


@pytest.mark.parametrize(
    ("cells", "settings", "first"),
    [
        (["2275-03-04T10:00:00Z"], {}, date(2275, 3, 4)),
        (["20240304"], {}, date(2024, 3, 4)),
        (["45355"], {}, date(2024, 3, 4)),
        (["202403041030"], {}, date(2024, 3, 4)),
        (["20240304103000-0500"], {}, date(2024, 3, 4)),
        (["2024030412"], {}, date(2024, 3, 4)),
        (["03042024", "03252024"], {}, date(2024, 3, 4)),
        (["Mon Mar  4 10:30:00 UTC 2024"], {}, date(2024, 3, 4)),
        (["2024-03-04 10:30:00.5+01:00"], {}, date(2024, 3, 4)),
        (["04/03/2024 1030", "25/03/2024 1030"], {}, date(2024, 3, 4)),
        (["Mon 4. 3. 2024 8 PM", "25. 3. 2024"], {}, date(2024, 3, 4)),
        (["2024-03-04 10:30 a.m. Europe/London"], {}, date(2024, 3, 4)),
        (["4-Mar-24"], {}, date(2024, 3, 4)),
        (["March 2024"], {}, None),
        (["030424"], {"date_format": "%m%d%y"}, date(2024, 3, 4)),
        (["03/04/2024 8:15 PM"], {"date_format": "%d/%m/%Y"}, date(2024, 4, 3)),
        (["04MAR2024:10:30:00"], {}, date(2024, 3, 4)),
        (["1709546400000"], {}, date(2024, 3, 4)),
        (["1709546400"], {}, date(2024, 3, 4)),
        (['"Monday, March 4th, 2024"'], {}, date(2024, 3, 4)),
        (["4-Mar-2024"], {}, date(2024, 3, 4)),
        (['"March 4, 2024"'], {}, date(2024, 3, 4)),
        (["03/04/2024 8:15 PM", "03/25/2024"], {}, date(2024, 3, 4)),
        (["03.04.24", "25.04.24"], {}, date(2024, 4, 3)),
        (["03/04/2024"], {"date_format": "%d/%m/%Y"}, date(2024, 4, 3)),
    ],
)
def test_dates(read, cells, settings, first):
    content = "text,date\n" + "".join(f"note,{cell}\n" for cell in cells)
    assert read(content, **settings)[1][0].date == first


@pytest.mark.parametrize("cells", ["a,03/04/2024\n", "a,25/04/2024\nb,04/25/2024\n", "a,042524\n"])
def test_dates_in_an_open_order_name_the_setting(read, cells):
    with pytest.raises(InputError, match=r"input\.date_format"):
        read("text,date\n" + cells)


def test_an_unreadable_date_keeps_its_note(read):
    reading, notes, _ = read("text,date\na,spring\nb,2024-01-01\n")
    assert [note.date for note in notes] == [None, date(2024, 1, 1)]
    assert reading.warnings()[0].startswith("1 date(s)")


def test_an_identifier_cannot_be_metadata(read):
    with pytest.raises(SettingsError, match="is the patient column"):
        read("text,patient_id\na,1\n", metadata=["patient_id"])


def test_shards_hold_every_record_and_typed_metadata(stages, write_csv):
    rows = [{"text": "word " * (n % 5), "age": n, "dx": "a|b"} for n in range(50)]
    overrides = {"input.paths": write_csv(rows), "input.metadata": ["age", "dx"]}
    run = stages(overrides | {"shard_characters": 100}, until="ingest")
    notes, rejected = run.scan("notes").collect(), run.scan("rejected").collect()
    assert len(run.parts()) > 3
    assert sorted([*notes["record"], *rejected["record"]]) == list(range(1, 51))
    assert (notes["meta_age"].dtype, notes["meta_dx"].dtype) == (pl.Float64, pl.List(pl.String))


@pytest.mark.parametrize(
    ("cells", "given", "first"),
    [
        (["1,234", "12.5"], {}, 1234),
        (["1,234", "12,5"], {}, 1.234),
        (["1.234", "12,5"], {}, 1234),
        (["1.020", "1.005"], {}, 1.02),
        (["1.234,5"], {}, 1234.5),
        (["1\xa0234", " +7 "], {}, 1234),
        (["−１２", "1e3"], {}, -12),
        (["1,234"], {"decimal": ","}, 1.234),
    ],
)
def test_the_decimal_mark_is_decided_from_the_whole_column(read, cells, given, first):
    assert column(read, cells, **given)[1][0] == first


@pytest.mark.parametrize("content", ['text,f\na,"1,234"\n', "text;f\na;1.234\n"])
def test_an_open_decimal_mark_names_the_setting(read, content):
    with pytest.raises(InputError, match=r"input\.decimal"):
        read(content, metadata=["f"])


def test_a_column_named_for_codes_is_not_numeric(read):
    assert (
        read("text,icd9_code\na,4019\n", metadata=["icd9_code"])[0].kinds["icd9_code"]
        == "categorical"
    )


def test_a_row_for_each_diagnosis_can_be_merged(read):
    content = "id,text,dx\n1,cough,J45\n1,cough,I10\n2,rash,L30\n"
    assert "merge_labels" in read(content, metadata=["dx"])[0].warnings()[0]
    notes = read(content, metadata=["dx"], merge_labels=True)[1]
    assert [note.metadata["dx"] for note in notes] == [["I10", "J45"], ["L30"]]


@pytest.mark.parametrize(
    ("empty", "limit", "stops"),
    [(10, None, False), (11, None, True), (11, 0.5, False), (1, 0, True), (0, 0, False)],
)
def test_a_run_stops_when_too_many_records_are_unusable(stages, write_csv, empty, limit, stops):
    rows = [{"id": n, "text": "" if n < empty else "cough"} for n in [*range(30), *[29] * 50]]
    overrides = {"input.paths": write_csv(rows), "input.max_rejected": limit}
    if stops:
        with pytest.raises(InputError, match=rf"{empty} of 30 records.*input\.max_rejected"):
            stages(overrides, until="ingest")
    else:
        assert stages(overrides, until="ingest").draft_manifest().counts["notes"] == 30 - empty


def test_numbers_that_are_read_as_labels_get_a_warning(read):
    kind, _, (warning,) = column(read, ["71.5", "64", "64", "(3.5)"])
    assert kind == "categorical"
    assert "only 3 of its 4 cells are numbers. Set input.kinds.f" in warning


def test_a_column_of_many_distinct_cells_is_seen_whole(read):
    cells = ["12,5", *map(str, range(12_000)), "1,234"]
    assert column(read, cells)[1] == [12.5, *range(12_000), 1.234]


def test_a_patient_is_the_same_after_pandas(read):
    reading, notes, _ = read("text,patient_id\na,17.0\nb,17\nc,017\nd,\ne,1.23457E+11\n")
    assert [note.patient_id for note in notes] == ["17", "17", "017", None, "1.23457E+11"]
    blank, rounded = reading.warnings()
    assert blank.startswith("1 note(s) have no patient")
    assert rounded.startswith("1 note(s) have an id or patient that Excel rounded")


def test_an_impossible_age_gets_a_warning(read):
    reading, notes, _ = read("text,age,age_days\na,300,300\nb,40,9\n", metadata=["age", "age_days"])
    assert notes[0].metadata == {"age": 300, "age_days": 300}
    (warning,) = reading.warnings()
    assert warning.startswith("1 cell(s) of 'age' are ages over 125")


def test_digests_are_those_that_workspaces_hold():
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()]
    texts = [f"{space}a{space}{space}b\u200b {space}c{space}" for space in spaces] + ["a b"]
    (notes,) = Reading(InputSettings(), frame=pl.DataFrame({"text": texts}).to_arrow()).batches()
    assert notes["digest"].bin.encode("hex").to_list() == list(map(text_digest, texts))
    assert notes["content"].bin.encode("hex").to_list() == list(map(digest, texts))
