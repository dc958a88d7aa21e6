"""Splits from night to night."""

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from clintopics.tasks.corpus.splits import (
    NO_ASSIGNMENTS,
    assign_splits,
    hashed_split,
    update_assignments,
)

TRAIN, VALID = (
    [name for name in map(str, range(200)) if hashed_split(name) == side]
    for side in ("train", "valid")
)


def nights(*all_notes, deduplicate=True):
    """Each night's splits, from its (note id, patient, text)."""
    earlier, found = NO_ASSIGNMENTS, []
    for notes in all_notes:
        columns = dict.fromkeys(["note_id", "patient_id", "text_digest"], pl.String)
        index = pl.DataFrame(notes, columns, orient="row").with_columns(
            given_split=pl.lit(None, pl.String), date=pl.lit(None, pl.Date)
        )
        assigned = assign_splits(index, deduplicate=deduplicate, earlier=earlier)
        earlier = update_assignments(index, assigned, earlier)
        found.append(assigned["split"].to_list())
    return found


def test_an_edited_note_and_a_copy_of_it_keep_its_split():
    later = [("a", None, VALID[0]), ("b", None, VALID[0])]
    found = nights([("b", None, TRAIN[0])], later, later[:1])
    assert found == [["train"], ["train", "duplicate"], ["train"]]


def test_a_renamed_patient_keeps_the_split_for_new_notes_too():
    found = nights([("a", TRAIN[0], "x")], [("b", VALID[0], "x"), ("c", VALID[0], "y")])
    assert found[1] == ["train", "train"]


def test_a_learnt_text_is_not_validated_on_when_another_patient_has_it():
    first = [("b", TRAIN[0], "x"), ("c", VALID[0], "y")]
    copy = ("a", VALID[0], "x")
    found = nights(first, [copy, *first], [copy, first[1]])
    assert found[1:] == [["duplicate", "train", "valid"], ["duplicate", "valid"]]


def test_ids_that_are_row_numbers_move_nothing():
    texts = [TRAIN[0], VALID[0]]
    first, shifted = ([(str(n), None, t) for n, t in enumerate(ts)] for ts in (texts, texts[::-1]))
    assert nights(first, shifted) == [["train", "valid"], ["valid", "train"]]


NAMES = st.sampled_from(TRAIN[:3] + VALID[:3])
NIGHT = st.dictionaries(st.sampled_from("abcde"), st.tuples(st.none() | NAMES, NAMES), min_size=1)


@given(st.lists(NIGHT, min_size=2, max_size=4), st.booleans())
def test_no_text_or_patient_is_ever_modelled_in_two_splits(history, deduplicate):
    history = [[(note, *rest) for note, rest in night.items()] for night in history]
    seen = {}
    for notes, splits in zip(history, nights(*history, deduplicate=deduplicate), strict=True):
        for (_, patient, text), split in zip(notes, splits, strict=True):
            for key in [("text", text), *[("patient", patient)] * bool(patient)]:
                assert split == "duplicate" or seen.setdefault(key, split) == split
