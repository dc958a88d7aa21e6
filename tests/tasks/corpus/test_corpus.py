from collections import Counter

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clintopics.tasks.corpus import tally
from clintopics.tasks.corpus.splits import assign_splits
from clintopics.tasks.workspace.arrays import Corpus


@pytest.fixture
def build(stages, write_csv):
    """Each text is a training note of a patient of its own, unless the row says otherwise."""

    def build(rows, **overrides):
        rows = [row if isinstance(row, dict) else {"text": row} for row in rows]
        rows = [{"id": n, "patient_id": n, "split": "train"} | row for n, row in enumerate(rows)]
        settings = {"input.paths": write_csv(rows), "input.split": "split"}
        settings |= {"corpus": {"min_patients": 2, "deduplicate": False}, "clean.stem": False}
        return stages(settings | overrides, until="corpus")

    return build


def phrases(run, note=-1):
    row = run.scan("corpus").collect().row(note, named=True)
    words = iter(row["words"])
    result = [" ".join(next(words) for _ in range(length)) for length in row["phrase_lengths"]]
    assert next(words, None) is None
    return result


def splits(patients, texts, deduplicate=True):
    identities = pl.DataFrame(
        {"note_id": texts, "patient_id": patients, "text_digest": texts, "given_split": None},
        dict.fromkeys(["note_id", "patient_id", "text_digest", "given_split"], pl.String),
    )
    identities = identities.with_columns(date=pl.lit(None, pl.Date))
    return assign_splits(identities, deduplicate=deduplicate)["split"].to_list()


def test_stop_words_stay_only_inside_phrases(build):
    run = build(["The patient has SOB at 3 and takes metoprolol 12.5 mg gladly"] * 2)
    assert phrases(run) == ["shortness of breath", "metoprolol 12.5 mg", "gladly"]
    hidden = run.scan("vocabulary").filter(~pl.col("shown")).collect()["word"]
    assert set(hidden) == {"<unk>", "of", "12.5", "mg"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["no_chest_pain", "asthma", "walks"]),
        ({"mark_negated": False}, ["chest pain", "asthma", "walks"]),
        ({"skip_contexts": ["negated", "relative"]}, ["walks"]),
        ({"skip_sections": ["family_history"]}, ["no_chest_pain"]),
        ({"enabled": False}, ["chest", "pain", "fh", "asthma", "walks"]),
    ],
)
def test_contexts_and_sections(build, settings, expected):
    run = build(["No chest pain. FH: asthma, walks"] * 2, phrases=settings)
    assert [phrase for phrase in phrases(run) if phrase != "fh" or "fh" in expected] == expected


def test_a_rare_phrase_is_cut_and_a_rare_word_is_unknown(build):
    common = "chest pain, severe, aspirin"
    run = build([common, common, "severe chest pain, Zebedee, aspirin 81 mg"])
    assert phrases(run) == ["severe", "chest pain", "<unk>", "aspirin"]
    assert run.scan("phrases").collect().select("label", "count", "patients").rows() == [
        ("chest pain", 3, 3)
    ]


def test_an_ending_that_rare_phrases_share_is_a_phrase(build):
    run = build(["severe chronic cough", "intermittent chronic cough"])
    assert phrases(run) == ["<unk>", "chronic cough"]


def test_a_spelling_of_one_patient_is_never_shown(build):
    rows = [{"text": f"Mr Fielding {n} walked", "patient_id": "a"} for n in range(8)]
    rows += [{"text": "field walking"}, {"text": "the field"}]
    run = build(rows, shard_characters=1, threads=1, **{"clean.stem": True})
    assert run.scan("vocabulary").collect()["label"].to_list() == ["<unk>", "field"]


def test_a_constant_number_is_not_modelled(build):
    run = build([{"text": "a", "f": 37.4}] * 3, **{"input.metadata": "f"})
    assert Corpus(run).encoding.fields[0].centre == []


def test_patients_are_counted_not_notes_and_only_in_training(build):
    rows = [
        {"text": "common zebedee", "patient_id": "a"},
        {"text": "zebedee zebedee heldout", "patient_id": "a"},
        {"text": "common"},
        *[{"text": "heldout zebedee", "split": split} for split in ("valid", "test")],
    ]
    vocabulary = build(rows, shard_characters=1).scan("vocabulary").collect()
    assert vocabulary.select("word_id", "word", "count", "patients").rows() == [
        (0, "<unk>", 4, 1),
        (1, "common", 2, 2),
    ]


def test_the_vocabulary_keeps_the_commonest_words_and_shows_no_stem(build):
    texts = ["walking walking talked sang", "walking walked talked talked sang"]
    run = build(texts, **{"clean.stem": True, "corpus.max_words": 3})
    rows = run.scan("vocabulary").collect().select("word", "label").rows()
    assert rows == [("<unk>", "<unk>"), ("walk", "walking"), ("talk", "talked")]


def test_shards_change_nothing(stages, small_settings, monkeypatch):
    whole = stages(small_settings, until="corpus")
    monkeypatch.setattr(tally, "_ROWS_AT_ONCE", 2000)
    sharded = stages(small_settings | {"shard_characters": 20_000}, until="corpus")
    assert len(whole.parts()) == 1 < len(sharded.parts())
    for table in ("mentions", "corpus", "vocabulary", "phrases"):
        assert_frame_equal(*(run.scan(table).drop("run_id").collect() for run in (whole, sharded)))


def test_splits_are_80_10_10_by_patient_and_hold_as_notes_arrive():
    patients, texts = [str(n // 2) for n in range(6000)], [str(n) for n in range(6000)]
    result = splits(patients, texts)
    shares = {split: count / 6000 for split, count in Counter(result).items()}
    assert shares == pytest.approx({"train": 0.8, "valid": 0.1, "test": 0.1}, abs=0.02)
    assert result[::2] == result[1::2]
    assert splits(patients[1000:3000], texts[1000:3000]) == result[1000:3000]


@pytest.mark.parametrize(("deduplicate", "modelled"), [(True, 1), (False, 2)])
def test_a_text_is_never_in_two_splits(deduplicate, modelled):
    result = Counter(splits([str(n // 2) for n in range(200)], ["same"] * 200, deduplicate))
    assert result.pop("duplicate") > 0
    (count,) = result.values()
    assert count >= modelled and (count == 1) == deduplicate


def test_a_shared_texts_split_does_not_depend_on_the_order_of_rows(stages, write_csv):
    rows = [{"id": n, "patient_id": n, "text": f"note {n // 2}"} for n in range(100)]
    runs = [stages({"input.paths": write_csv(r)}, until="corpus") for r in (rows, rows[::-1])]
    first, second = (
        dict(r.scan("corpus").select("note_id", "split").collect().rows()) for r in runs
    )
    assert first == second


def test_metadata_becomes_levels_scaled_numbers_and_missing_flags(build):
    cells = [
        ("a", "x|y", 10, "[0.5, 1]", "train"),
        ("a", "x", 20, "[1.5, 1]", "train"),
        ("rare", "x|p|q", 30, "[2.5, 1]", "train"),
        ("", "", "", "", "valid"),
        ("new", "y|x", 300_000, "[1.5, 3]", "test"),
    ]
    names = ["unit", "dx", "age", "vector", "split"]
    rows = [dict(zip(names, row, strict=True), text="cough") for row in cells]
    corpus = Corpus(build(rows, **{"input.metadata": names[:4]}))
    assert [field.levels for field in corpus.encoding.fields] == [["a"], ["x"], [], []]
    vector = corpus.encoding.fields[3]
    assert (vector.centre, vector.scale) == ([1.5, 1], [0.74, 1])
    x = corpus.part("00000")[1].metadata.toarray()
    expected = [
        [0, 1, 0, 1, 1, 0, 1.349, 0, 1.349, 0, 0],
        [0, 0, 1, 0, 0, 1, 0, 1, 0, 0, 1],
        [0, 1, 0, 1, 1, 0, 4, 0, 0, 2, 0],
    ]
    np.testing.assert_allclose(x[2:], expected, rtol=0.005)  # scales are rounded
