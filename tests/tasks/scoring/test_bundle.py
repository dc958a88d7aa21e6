"""Scoring with a run that is loaded once."""

import logging
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clintopics
from clintopics.flows.pipeline import retrain
from clintopics.tasks import bundle
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.scoring import batch
from clintopics.tasks.stages import Runner


@pytest.fixture(scope="module")
def notes(small_notes):
    return pl.read_csv(small_notes, infer_schema=False).head(12)


def test_a_second_call_loads_nothing_and_writes_nothing(small_run, notes, monkeypatch):
    first = small_run.score(notes).by_row()
    for name in ("load_model", "load_extractor", "load_preprocessing"):
        monkeypatch.setattr(bundle, name, lambda *_: pytest.fail("it was loaded again"))
    monkeypatch.setattr(batch, "scratch_folder", lambda *_: pytest.fail("it wrote the notes"))
    assert_frame_equal(clintopics.load(small_run.path).score(notes).by_row(), first)


def test_threads_can_share_a_run(small_run, notes):
    frames = list(notes.iter_slices(1))
    expected = [small_run.score(frame).by_row() for frame in frames]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda frame: small_run.score(frame).by_row(), frames))
    assert_frame_equal(pl.concat(found), pl.concat(expected))


def test_a_label_is_known_whatever_its_case(small_run, notes, caplog):
    shouted = notes.with_columns(pl.col("setting", "services").str.to_uppercase())
    unknown = notes.with_columns(setting=pl.lit("Moon"))
    with caplog.at_level(logging.WARNING, "clintopics"):
        plain = small_run.score(notes, audit="setting")
        same = small_run.score(shouted, audit="setting")
        assert not [message for message in caplog.messages if "unknown to" in message]
        other = small_run.score(unknown)
    assert_frame_equal(same.note_scores, plain.note_scores)
    assert_frame_equal(same.audit, plain.audit)
    assert len(same.audit) == len(notes)
    assert not other.note_scores.equals(plain.note_scores)
    (warning,) = [message for message in caplog.messages if "unknown to" in message]
    assert "12 value(s) of 'setting'" in warning
    assert "Moon" not in caplog.text


def test_rows_come_in_the_order_given_and_rejected_ones_keep_their_ids(small_run, notes, write_csv):
    texts = notes["text"]
    second = [("b1", texts[0]), ("b2", ""), ("b3", texts[1])]
    first = [("a1", ""), ("a2", texts[2]), ("b1", texts[3])]
    files = [
        write_csv([{"note_id": note_id, "text": text} for note_id, text in rows], name)
        for name, rows in (("b.csv", second), ("a.csv", first))
    ]
    rows = small_run.score(files).by_row()
    assert rows["note_id"].to_list() == ["b1", "b2", "b3", "a1", "a2", "b1"]
    reasons = [None, "empty_text", None, "empty_text", None, "id_has_another_text"]
    assert rows["rejected"].to_list() == reasons
    assert rows["tpm_perplexity"].is_null().to_list() == [bool(reason) for reason in reasons]


@pytest.mark.parametrize("threads", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_batch_of_many_shards_is_scored_like_one(small_run, notes, threads):
    """The last note copies the first, in another shard."""
    later = {"note_id": "later", "date": "2030-01-01", "text": notes["text"][0] + " Chest pain."}
    notes = pl.concat([notes, pl.DataFrame([notes.row(0, named=True) | later])])
    whole = small_run.score(notes, audit="setting")
    settings = {"shard_characters": 1500, "threads": threads}
    sharded = small_run.score(notes, audit="setting", settings=settings)
    for table in ("note_topics", "note_scores", "mentions", "audit"):
        assert_frame_equal(getattr(sharded, table), getattr(whole, table), rel_tol=1e-3)
    words = whole.note_scores.filter(model="metrnn")["words"]
    assert words[-1] == 3 < words[0]  # "chest", "pain" and the note's end
    assert not list((small_run.path.parents[1] / "handover").iterdir())


def test_a_run_without_models_says_so(small_settings, tmp_path):
    settings = load_settings(None, small_settings | {"workspace": tmp_path})
    partial = clintopics.Run(retrain(Runner(), settings, until="ingest").run.path)
    with pytest.raises(clintopics.InputError, match="stopped early and has no models"):
        partial.score(pl.DataFrame({"text": ["cough"]}))
