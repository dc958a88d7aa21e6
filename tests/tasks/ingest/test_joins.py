import pytest

from clintopics import InputError, SettingsError

NOTES = "id,visit,text\n1,007,a\n2,007,b\n3,7,c\n4,,d\n5,9,e\n"


def test_a_join_neither_multiplies_nor_drops_notes(read, put):
    put(
        {
            "dx.csv": "stay,code,age\n007,4019,61\n007,250,61\n007,250,61\n7,0117,5\n"
            ",999,1\n8,1,1\nx\n"
        }
    )
    join = {"path": "dx.csv", "on": "visit", "key": "stay", "columns": ["code", "age"]}
    reading, notes, _ = read(NOTES, joins=[join])
    assert reading.kinds == {"code": "multi-label", "age": "numeric"}
    assert [note.metadata["code"] for note in notes] == [
        *[["250", "4019"]] * 2,
        ["0117"],
        None,
        None,
    ]
    assert [note.metadata["age"] for note in notes] == [61, 61, 5, None, None]
    assert "1 malformed row(s)" in reading.warnings()[0]


def test_a_side_table_may_lie_in_the_folder_of_the_notes_and_have_a_key_of_two_columns(read, put):
    put({"in/n.csv": NOTES, "in/rx.jsonl": '{"id": 2, "visit": "007", "drug": "aspirin"}'})
    join = {"path": "in/rx.jsonl", "on": ["id", "visit"], "columns": "drug"}
    notes = read(None, "in", joins=join)[1]
    assert [note.metadata["drug"] for note in notes] == [None, "aspirin", None, None, None]


def test_a_join_that_matches_nothing_says_so(read, put):
    put({"dx.csv": "visit,code\nV007,I10\n"})
    reading = read(NOTES, joins=[{"path": "dx.csv", "on": "visit", "columns": "code"}])[0]
    assert "No note's visit has a value in" in reading.warnings()[0]


@pytest.mark.parametrize(
    ("join", "message"),
    [
        ({"path": "dx.csv", "on": "visit", "columns": "cod"}, "Did you mean 'code'"),
        ({"path": "dx.csv", "on": "stay", "key": "visit", "columns": "code"}, "notes.csv lacks"),
        ({"path": "dx.csv", "columns": "code"}, "input.joins.on is missing"),
        ({"table": "dx", "on": "visit", "columns": "code"}, "needs a `path`"),
    ],
)
def test_a_wrong_join_is_explained(read, put, join, message):
    put({"dx.csv": "visit,code\n7,I10\n"})
    with pytest.raises((InputError, SettingsError), match=message):
        read(NOTES, joins=[join])
