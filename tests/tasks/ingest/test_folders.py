from datetime import date

import pytest

from clintopics import InputError

NOTES = {"cardiology/a.txt": "chest pain", "urology/a.txt": "hématurie".encode("cp1252")}
EXPECTED = [("cardiology/a", "chest pain", "cardiology"), ("urology/a", "hématurie", "urology")]


@pytest.mark.parametrize("given", ["in", "in/*/*.txt", ["in/cardiology", "in/urology"], "in.zip"])
def test_a_subfolder_is_a_label(read, put, encode, given):
    inside = {f"in/{name}": content for name, content in NOTES.items()}
    put(inside | {"in.zip": encode.zipped(inside | {"__MACOSX/in/._a.txt": b"\0"})})
    notes = read(None, given)[1]
    assert [(note.note_id, note.text, note.metadata["label"]) for note in notes] == EXPECTED


def test_strays_are_rejected_and_the_notes_are_read(read, put):
    binary = bytes(range(256)) * 4
    put({"in/1.txt": "cough", "in/2.txt": binary, "in/3.txt": "", "in/scan.png": binary})
    put({"in/4.txt": "%PDF-1.4 cough", "in/.DS_Store": binary, "in/_5.txt": "rash"})
    _, notes, rejected = read(None, "in")
    assert [note.text for note in notes] == ["cough", "rash"]
    assert [why for _, why in rejected] == ["not_text", "empty_text", "not_text", "unknown_format"]


def test_a_folder_for_each_patient_is_no_label(read, put):
    put({"in/MRN4411/1.txt": "cough", "in/MRN4412/1.txt": "rash"})
    reading, _, _ = read(None, "in")
    assert reading.kinds == {}
    assert "input.patient=folder" in reading.warnings()[0]
    assert [n.patient_id for n in read(None, "in", patient="folder")[1]] == ["MRN4411", "MRN4412"]


def test_a_folder_and_a_glob_are_read_in_order(read, put, tmp_path):
    put({"in/a.csv": "text\nfirst\n", "in/later/b.jsonl": '{"note_text": "second"}'})
    (tmp_path / "in/later/loop").symlink_to(tmp_path / "in")
    assert [note.text for note in read(None, "in")[1]] == ["first", "second"]
    assert [note.text for note in read(None, "in/*/*.jsonl")[1]] == ["second"]


def test_what_lies_beside_a_table_of_notes_is_accounted_for(read, put):
    put({"in/a.csv": "id,date,text\n1,,first\n", "in/README.txt": "About", "in/w.csv": "ward\n3\n"})
    reading, notes, rejected = read(None, "in")
    assert (len(notes), rejected) == (1, [(1, "text_file_beside_tables")])
    assert "w.csv" in reading.warnings()[0]


@pytest.mark.parametrize(("header", "given"), [("id,date,txt", "in"), ("x,y,z", "in/*.csv")])
def test_notes_under_another_header_are_not_passed_over(read, put, header, given):
    put({"in/a.csv": "id,date,text\n1,,first\n", "in/b.csv": f"{header}\n2,,second\n"})
    with pytest.raises(InputError, match=r"which column of .*b\.csv"):
        read(None, given)


def test_files_must_agree_on_having_patients(read, put):
    put({"a.csv": "text,patient_id\nfirst,1\n", "b.csv": "text\nsecond\n"})
    with pytest.raises(InputError, match=r"b\.csv has no patient column"):
        read(None, "*.csv")


def test_the_workspace_inside_the_folder_is_no_input(stages, put, tmp_path):
    put({"a.csv": "text\nfirst\n", "workspace/runs/1/notes/0.csv": "text\nold\n", "mlflow.db": "x"})
    assert stages({"input.paths": tmp_path}, until="ingest").draft_manifest().counts["records"] == 1


def test_a_file_rewritten_at_the_same_path_is_seen(stages, put, tmp_path):
    seen = []
    for text in ("cough", "fever"):
        put({"in/1.txt": text})
        run = stages({"input.paths": tmp_path / "in"}, until="ingest")
        seen.append(
            (run.scan("notes").collect()["text"].item(), run.draft_manifest().inputs[0].sha256)
        )
    assert [text for text, _ in seen] == ["cough", "fever"]
    assert seen[0][1] != seen[1][1]


def test_the_lock_of_an_open_workbook_is_passed_over(read, put, encode):
    put({"n.xlsx": encode.xlsx([["text"], ["cough"]]), "~$n.xlsx": b"\x03ann"})
    for paths in ("*.xlsx", ["n.xlsx", "~$n.xlsx"]):
        assert [note.text for note in read(None, paths=paths)[1]] == ["cough"]


def test_json_files_named_for_patients_are_not_recorded(stages, put, tmp_path):
    put({"in/Doe.json": '{"text": "a"}', "in/Roe.json": '{"text": "b"}', "in/Poe.json": '{"x": 1}'})
    facts = stages({"input.paths": tmp_path / "in"}, until="ingest").draft_manifest()
    assert [found.path for found in facts.inputs] == [str(tmp_path / "in/**")]
    assert "Not read" in facts.model_dump_json()
    assert "oe.json" not in facts.model_dump_json()


@pytest.mark.parametrize("given", ["in", "in/*/*/*.parquet"])
def test_hive_partitions_are_columns(read, put, encode, given):
    part = encode.parquet([["text"], ["rash"]])
    put({"in/date=2024-02-05/unit=A%2FE/0.parquet": part, "in/_SUCCESS": ""})
    put({"in/date=2024-02-06/unit=__HIVE_DEFAULT_PARTITION__/0.parquet": part})
    notes = read(None, given, metadata=["unit"])[1]
    found = [(note.date, note.metadata["unit"]) for note in notes]
    assert found == [(date(2024, 2, 5), "A/E"), (date(2024, 2, 6), None)]


@pytest.mark.parametrize("given", ["in", "in/*.parquet", "in.zip"])
def test_a_delta_lake_folder_is_refused(read, put, encode, given):
    files = {"in/0.parquet": encode.parquet([["text"], ["rash"]]), "in/_delta_log/0.json": "{}"}
    put(files | {"in.zip": encode.zipped(files)})
    with pytest.raises(InputError, match="is a Delta Lake table"):
        read(None, given)
