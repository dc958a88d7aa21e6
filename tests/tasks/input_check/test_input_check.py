"""One good night of 1,000 notes, and then 20 new ones in an export that may be broken."""

import runpy
from pathlib import Path

import polars as pl
import pytest

from clintopics import InputError, example
from clintopics.flows.pipeline import retrain
from clintopics.tasks import stages, versions
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.context import RunContext
from clintopics.tasks.input_check.changes import Share
from clintopics.tasks.workspace.run_folder import RunFolder

FAULTS = runpy.run_path(Path(__file__).parents[3] / "benchmarks/feed_faults.py")["FAULTS"]
NOTES = pl.DataFrame([note.row for note in example.generate(1400)]).with_columns(
    pl.col("date").str.to_date(), pl.col("age").cast(pl.Float64, strict=False)
)
OLD = NOTES[:1000]
NEW = NOTES[1000:1020]
PATIENT = pl.col("patient_id")
ROW = pl.int_range(pl.len())
VISIT = pl.format("V{}", ROW)


def settings_for(folder, feed, overrides=None):
    feed.write_parquet(folder / "feed.parquet")
    values = {
        "input.paths": [folder / "feed.parquet"],
        "input.metadata": ["setting", "services", "sex", "age"],
        "workspace": folder / "workspace",
    }
    return load_settings(None, values | (overrides or {}))


def ingested(folder, feed):
    return retrain(stages.Runner(), settings_for(folder, feed), until="ingest").run


@pytest.fixture(scope="module")
def good_night(tmp_path_factory):
    return ingested(tmp_path_factory.mktemp("good"), OLD)


@pytest.fixture
def check(good_night, tmp_path_factory):
    def check(feed, overrides=None, baseline=good_night):
        folder = tmp_path_factory.mktemp("night")
        context = RunContext(settings_for(folder, feed, overrides), RunFolder(folder))
        stages.CHECK_INPUT(stages.INGEST(context.replace(baseline=baseline)))
        return context.run.draft_manifest()

    return check


@pytest.mark.parametrize("name", FAULTS)
def test_a_broken_export_meets_an_objection(check, name):
    plant, expected = FAULTS[name]
    assert expected in " ".join(check(plant(OLD, NEW)).objections)


@pytest.mark.parametrize(
    "feed",
    [
        OLD,
        NOTES[:1003],
        NOTES[:1020].reverse(),
        NOTES,
        NOTES[100:1100],
        pl.concat([OLD, NOTES[1000:].with_columns(pl.col("date").dt.offset_by("-8y"))]),
        pl.concat([OLD, NEW.with_columns(setting=pl.lit("a new ward"))]),
        pl.concat([OLD[:970], OLD[970:].with_columns(pl.col("text") + " Addendum: seen."), NEW]),
        OLD.with_columns(pl.col("age") + 1, pl.col("setting").str.to_uppercase()),
        OLD.rename({"patient_id": "mrn", "date": "chartdate"}),
    ],
    ids=[
        "same",
        "few",
        "reversed",
        "many",
        "window",
        "backfill",
        "ward",
        "addenda",
        "birthdays",
        "renamed",
    ],
)
def test_an_ordinary_export_meets_none(check, feed):
    assert check(feed).objections == []


def test_an_objection_says_what_changed_and_by_how_much(check):
    half = NEW.with_columns(date=pl.when(ROW >= 15).then("date"))
    assert check(pl.concat([OLD, half])).objections == [
        "15 of 20 new notes (75%) have no date, against 0% as a rule."
    ]


def test_shifted_columns_are_found(check):
    shifted = NEW.with_columns(setting="sex", sex="setting")
    assert len(check(pl.concat([OLD, shifted])).objections) == 2


def test_a_field_of_another_kind_is_found(check):
    (objection,) = check(OLD.with_columns(age=pl.lit("adult"))).objections
    assert "'age' was numeric, and is now categorical" in objection


def test_other_notes_in_place_of_the_old_ones_are_found(check):
    assert "400 of 1,000 old notes (40%) were replaced" in check(NOTES[400:]).objections[0]


def test_without_ids_cut_texts_are_found_all_the_same(check, tmp_path):
    bare = OLD.drop("note_id")
    cut = bare.with_columns(pl.col("text").str.head(255))
    assert "cut off" in " ".join(check(cut, baseline=ingested(tmp_path, bare)).objections)


def test_a_setting_accepts_what_it_causes_and_the_gate_can_be_off(check):
    assert check(OLD, {"input.date": "", "input.metadata": ["age"]}).objections == []
    found = check(OLD.drop("date"), {"gate.enabled": False})
    assert (found.objections, len(found.remarks)) == ([], 1)


@pytest.mark.parametrize(
    ("feed", "cause"),
    [
        (OLD.rename({"patient_id": "who"}), "no longer has a patient column"),
        (OLD.with_columns(patient_id=pl.lit("")), "several patient ids, or none"),
        (OLD.with_columns(patient_id=VISIT), "several patient ids"),
        (pl.concat([OLD, NEW.with_columns(patient_id=pl.lit(""))]), "have no patient"),
        (pl.concat([OLD, NEW.with_columns(patient_id="note_id")]), "their own id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_weaken_the_privacy_threshold_is_refused(check, feed, cause):
    with pytest.raises(InputError, match=rf"{cause}.*input\.patient") as raised:
        check(feed, {"gate.enabled": False})
    assert "SYN-" not in str(raised.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pl.when(ROW >= 12).then(PATIENT), "one patient now count as those of 12"),
        (pl.when(ROW >= 12).then(PATIENT).otherwise(VISIT), "one patient now count as those of 12"),
        (pl.when(~ROW.is_between(1000, 1011)).then(PATIENT), "12 of 400 new notes"),
        (pl.when(ROW < 1006).then(PATIENT).otherwise(VISIT), "the first of their patient"),
    ],
)
def test_smaller_signs_of_it_are_refused_until_they_are_accepted(check, tmp_path, change, cause):
    notes = NOTES.with_columns(pl.when(ROW >= 12).then(PATIENT).otherwise(PATIENT.first()))
    baseline = ingested(tmp_path, notes[:1000])
    feed = notes.with_columns(patient_id=change)
    with pytest.raises(InputError, match=f"{cause}.*gate.enabled=false"):
        check(feed, baseline=baseline)
    assert cause in check(feed, {"gate.enabled": False}, baseline).warnings[-1]


def test_a_trial_is_refused_too_unless_it_is_on_other_notes(night, rows, tmp_path):
    night(rows[:150])
    feed = pl.DataFrame(rows).drop("patient_id")
    with pytest.raises(InputError, match="no longer has a patient column"):
        retrain(stages.Runner(), settings_for(tmp_path, feed[:150]), until="corpus")
    other = retrain(stages.Runner(), settings_for(tmp_path, feed[150:250]), until="corpus")
    assert other.status == "partial"


def test_ids_that_have_slipped_by_a_row_are_an_objection(check):
    slipped = OLD[1:].with_columns(OLD["note_id"][:-1])
    assert "the text that another note had" in " ".join(check(slipped).objections)


def test_what_was_accepted_with_a_run_is_no_objection_on_the_next_night(check, tmp_path):
    def filled_in_late(count):
        return NOTES[:count].with_columns(pl.when(count - 20 > ROW).then(pl.col("setting")))

    held = check(filled_in_late(1020))
    assert "have no 'setting'" in held.objections[0]
    promoted = ingested(tmp_path, filled_in_late(1020))
    promoted.write_manifest(promoted.manifest().model_copy(update={"unusual": held.unusual}))
    after = check(filled_in_late(1040), baseline=promoted)
    assert (after.objections, after.unusual) == ([], held.unusual)


def test_texts_that_a_corrected_reader_changed_are_no_objection(check, monkeypatch):
    reread = OLD.with_columns(pl.col("text") + " Signed.")
    assert "have another text" in check(reread).objections[0]
    monkeypatch.setattr(versions, "READING", "a later one")
    assert check(reread).objections == []


def test_counting_notes_on_purpose_gets_a_warning(check):
    found = check(OLD, {"input.patient": ""})
    assert found.objections == []
    assert "counts notes instead of patients" in found.warnings[-1]


@pytest.mark.parametrize(
    ("found", "usual", "exceeds"),
    [
        (Share(4, 4), Share(0, 1000), False),  # too few
        (Share(5, 5), Share(0, 1000), True),
        (Share(6, 10), Share(200, 1000), False),  # may be chance
        (Share(3900, 10_000), Share(200, 1000), False),  # no chance, but within the margin
        (Share(4100, 10_000), Share(200, 1000), True),
    ],
)
def test_a_share_must_be_both_large_and_beyond_chance(found, usual, exceeds):
    assert found.exceeds(usual) == exceeds
