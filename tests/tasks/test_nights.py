"""One run after another in a workspace."""

import json
import random
import shutil
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clintopics
from clintopics.flows.pipeline import retrain
from clintopics.schemas.settings import InputSettings
from clintopics.tasks import note_cache
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.execution.redaction import save_traceback
from clintopics.tasks.monitoring.health import check_health
from clintopics.tasks.phrases.extractor import Extractor
from clintopics.tasks.publish.promotion import end_rollback
from clintopics.tasks.stages import Runner
from clintopics.tasks.topic_choices import name_topic
from clintopics.tasks.train.warm import map_vocabulary
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace

BOTH = {"models": ["tpm", "metrnn"]}
THEMES = {"tpm.topics": 12, "tpm.iterations": 100, "tpm.start_iterations": 150}
UNGATED = {"gate.enabled": False}
BITES = "tick bite, erythema migrans, doxycycline, borrelia, hiking, forest, serology, bullseye"


def starts(run):
    return {name: facts["start"] for name, facts in run.manifest["models"].items()}


def stored(folder):
    """Parquet is compressed, so it is read."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return " ".join(
        str(pl.read_parquet(file).rows()) if file.suffix == ".parquet" else str(file.read_bytes())
        for file in files
    )


@pytest.fixture
def tagged(monkeypatch):
    texts, extract = [], Extractor.extract
    monkeypatch.setattr(Extractor, "extract", lambda s, t, b: texts.append(t) or extract(s, t, b))
    return texts


def test_only_new_and_changed_notes_are_tagged_and_the_tables_are_as_without_a_cache(
    night, rows, tagged, tmp_path, assert_same_tables
):
    sharded = {"shard_characters": 20_000}
    night(rows[:150], sharded)
    edited = rows[3] | {"text": " " + rows[3]["text"]}
    renamed = rows[4] | {"note_id": "another", "date": "2020-01-01"}
    tonight = random.Random(0).sample([edited, renamed, *rows[5:160]], 157)
    tagged.clear()
    second = night(tonight, sharded)
    assert sorted(tagged) == sorted(row["text"] for row in [edited, *rows[150:160]])
    assert second.manifest["counts"]["new_for_clean"] == 11
    fresh = night(tonight, sharded | {"workspace": tmp_path / "other"})
    assert_same_tables(second, fresh, "mentions", "corpus", "vocabulary", "boilerplate")


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_cache_is_not_read_again_for_each_shard(
    night, rows, tmp_path, monkeypatch, assert_same_tables, shuffled
):
    sharded = {"shard_characters": 4000}
    shards = len(list(night(rows[:150], sharded).path.glob("notes/*")))
    assert shards > 16
    tonight = random.Random(0).sample(rows[:160], 160) if shuffled else rows[:160]
    reads, read = [], note_cache._read_cached
    monkeypatch.setattr(note_cache, "_read_cached", lambda *a: reads.append(a[0]) or read(*a))
    second = night(tonight, sharded)
    assert 0 < reads.count("mentions") <= (4 * shards if shuffled else 2)
    fresh = night(tonight, sharded | {"workspace": tmp_path / "other"})
    assert_same_tables(second, fresh, "mentions", "corpus", "vocabulary", "boilerplate")


def test_very_many_shuffled_shards_are_dealt_out_in_two_steps(
    night, rows, tmp_path, monkeypatch, assert_same_tables
):
    sharded = {"shard_characters": 4000}
    night(rows[:150], sharded)
    monkeypatch.setattr(note_cache, "_SHARDS_AT_ONCE", 4)
    piles, deal = [], note_cache._dealt
    monkeypatch.setattr(note_cache, "_dealt", lambda *a: piles.append(a[-1]) or deal(*a))
    tonight = random.Random(0).sample(rows[:160], 160)
    second = night(tonight, sharded)
    assert piles == [4, 1, 4, 1]
    fresh = night(tonight, sharded | {"workspace": tmp_path / "other"})
    assert_same_tables(second, fresh, "mentions", "corpus", "vocabulary", "boilerplate")


def test_a_language_model_scores_again_only_new_changed_and_held_out_notes(night, rows):
    settings = BOTH | UNGATED
    first = night(rows[:300], settings)
    assert first.note_scores["scored_in"].is_null().all()
    changed_id = first.corpus.filter(split="train")["note_id"][0]
    tonight = [row | {"age": "99"} if row["note_id"] == changed_id else row for row in rows[:303]]
    second = night(tonight, settings)

    carried = second.note_scores.drop_nulls("scored_in")
    assert carried.select("model", "scored_in").unique().rows() == [("metrnn", first.run_id)]
    old = first.corpus.filter(pl.col("split").is_in(["train", "duplicate"]))
    same_words = old.join(second.corpus, on=["note_id", "words"])
    assert set(carried["note_id"]) == set(same_words["note_id"]) - {changed_id}
    assert len(carried) > 100
    earlier = carried.join(first.note_scores, on=["note_id", "model"])
    assert earlier["log_likelihood"].equals(earlier["log_likelihood_right"])

    third = night([*tonight, *rows[303:306]], settings)
    assert set(third.note_scores["scored_in"]) == {None, first.run_id, second.run_id}
    assert night(rows[:306], settings, cold=True).note_scores["scored_in"].is_null().all()


def test_a_network_scores_shards_side_by_side_as_it_scores_all_notes_at_once(night, rows):
    run = night(rows[:150], {"models": ["metrnn"], "shard_characters": 8000, "threads": 2})
    assert len(RunFolder(run.path).parts()) > 2
    at_once = run.score(pl.DataFrame(rows[:150]), settings={"shard_characters": 10**6})
    assert_frame_equal(at_once.note_scores, run.note_scores, check_row_order=False, rel_tol=1e-4)


def test_a_model_setting_does_not_repeat_extraction_and_a_lexicon_does(
    night, rows, tagged, tmp_path
):
    lexicon = tmp_path / "own.csv"
    lexicon.write_text("term\nreturned home\n")
    own = {"phrases.lexicons": [lexicon]} | UNGATED
    night(rows[:150], own)
    assert starts(night(rows[:150], own | {"tpm.topics": 3})) == {"tpm": "cold"}
    assert len(tagged) == 150
    lexicon.write_text("term\nwalked home\n")
    third = night(rows[:150], own | {"tpm.topics": 3})
    assert (len(tagged), third.manifest["counts"]["new_for_clean"]) == (300, 0)
    assert "were not checked" in third.manifest["remarks"][-1]


def test_the_same_notes_in_another_order_and_file_change_nothing(night, rows, write_csv):
    first = night(rows[:150], UNGATED)  # the NPMI of so small a model varies from night to night
    moved = {"input.paths": [write_csv(rows[:150][::-1], "moved.csv")], "nightly.keep_runs": 9}
    again = night(rows[:150], moved | UNGATED)
    assert (again.status, again.run_id) == ("unchanged", first.run_id)
    assert night(rows[:150], UNGATED, cold=True).status == "promoted"
    assert night([rows[0] | {"age": "99"}, *rows[1:150]], UNGATED).status == "promoted"


def test_a_deleted_note_leaves_the_run_and_the_caches_and_a_purge_the_older_runs(
    night, rows, tmp_path
):
    secret = rows[150] | {"note_id": "ZQ-SECRET", "text": "Zorblat has fever. " + rows[150]["text"]}
    innocent = night(rows[:150])
    guilty, heir = night([*rows[:150], secret]), night(rows[:150])
    workspace = tmp_path / "workspace"
    assert "Zorblat" in stored(guilty.path)
    for place in (heir.path, workspace / "cache"):
        assert not any(word in stored(place) for word in ("Zorblat", "zorblat", "ZQ-SECRET"))
    save_traceback(ValueError("Zorblat"), workspace)
    purged = night(rows[:150], UNGATED, cold=True, purge=True)
    assert {run.name for run in (workspace / "runs").iterdir()} == {innocent.run_id, purged.run_id}
    assert "orblat" not in stored(workspace)


def test_a_purge_that_is_held_back_removes_nothing_until_it_is_promoted(night, rows, promote):
    first, held = night(rows[:300]), night(rows[:150], cold=True, purge=True)
    assert (held.status, first.path.exists()) == ("held_back", True)
    promote(held.run_id)
    assert not first.path.exists()


def test_a_purge_stays_owed_until_a_run_passes_the_gate(night, rows, promote):
    first, held = night(rows[:300]), night(rows[1:150], cold=True, purge=True)
    mended = night(rows[1:300], UNGATED)
    assert (starts(mended), first.path.exists()) == ({"tpm": "cold"}, False)
    assert starts(night(rows[1:302], UNGATED)) == {"tpm": "warm"}
    promote(held.run_id)
    assert mended.path.exists()


def test_a_named_topic_that_retires_is_reported(night, rows, tmp_path):
    night(rows[:150])
    name_topic(Workspace(tmp_path / "workspace"), "tpm", 2, "Mine")
    remarks = night(rows[:152], {"nightly.same_topic": 1.0}).manifest["remarks"]
    assert [text[:13] for text in remarks if "has retired" in text] == ["tpm's topic 2"]


def test_a_note_that_only_a_failed_run_saw_leaves_the_cache(night, rows, tmp_path):
    night(rows[:150])
    with pytest.raises(clintopics.InputError, match="enough for"):
        night([*rows[:150], rows[150] | {"text": "Zorblat has fever."}], {"tpm.topics": 900})
    assert "Zorblat" in stored(tmp_path / "workspace")
    assert night(rows[:150]).status == "unchanged"
    assert "Zorblat" not in stored(tmp_path / "workspace")


def test_a_change_of_all_ages_makes_no_note_new(night, rows):
    night(rows[:150])
    older = night([row | {"age": str(int(row["age"] or 0) + 1)} for row in rows[:150]])
    assert (older.manifest["drift"]["new_notes"], starts(older)) == (0, {"tpm": "warm"})


def test_both_models_start_warm_with_new_words_and_values_until_a_cold_start_is_due(night, rows):
    first = night(rows[:200], BOTH | UNGATED)
    new = [row | {"setting": "ferry", "text": row["text"] + " Seasick."} for row in rows[200:240]]
    second = night(rows[:200] + new, BOTH | UNGATED)
    assert starts(second) == {"tpm": "warm", "metrnn": "warm"}
    assert "seasick" in set(second.vocabulary["word"]) - set(first.vocabulary["word"])
    assert "seasick" in second.metadata_terms.filter(value="ferry")["term"]
    assert second.manifest["drift"]["new_levels.setting"] == 1
    assert second.manifest["drift"]["level_shift.setting"] == 1

    for run in (first, second):
        manifest = RunFolder(run.path).manifest()
        manifest.models["tpm"].cold_since -= timedelta(days=30)
        RunFolder(run.path).write_manifest(manifest)
    assert starts(night(rows[:201] + new[1:], BOTH)) == {"tpm": "cold", "metrnn": "warm"}


@pytest.mark.parametrize("never", [0, None])
def test_a_cold_start_can_be_put_off_for_ever(night, rows, never):
    first = RunFolder(night(rows[:150]).path)
    manifest = first.manifest()
    manifest.models["tpm"].cold_since -= timedelta(days=4000)
    first.write_manifest(manifest)
    assert starts(night(rows[:152], {"nightly.cold_days": never})) == {"tpm": "warm"}


def test_a_label_whose_case_changes_is_the_same_level(night, rows):
    first = night(rows[:150])
    shouted = night([row | {"setting": row["setting"].upper()} for row in rows[:152]])
    assert shouted.manifest["drift"]["new_levels.setting"] == 0
    columns = map_vocabulary(RunFolder(shouted.path), RunFolder(first.path)).metadata
    assert columns.tolist() == list(range(len(columns)))


def test_a_learnt_note_that_the_user_holds_out_forces_a_cold_start(night, rows):
    sides = ["train"] * 120 + ["valid"] * 15 + ["test"] * 15
    split = [row | {"side": side} for row, side in zip(rows, sides, strict=False)]
    night(split, {"input.split": "side"})
    split[0] |= {"side": "valid"}
    assert starts(night(split, {"input.split": "side"})) == {"tpm": "cold"}


def test_topics_keep_their_ids_and_names_and_a_planted_theme_gets_a_new_one(night, rows, tmp_path):
    first, chance = night(rows[:600], THEMES), random.Random(0)
    named = first.topics.sort("npmi")["topic_id"][-1]
    name_topic(Workspace(tmp_path / "workspace"), "tpm", named, "Best <b>topic</b>")
    assert first.topics.filter(topic_id=named)["name"].item() == "Best <b>topic</b>"
    bites = [
        row | {"text": ". ".join(chance.choices(BITES.split(", "), k=25)) + row["text"][-150:]}
        for row in rows[600:640]
    ]
    second = night(rows[:600] + bites + rows[640:], THEMES)
    assert (second.status, starts(second)) == ("promoted", {"tpm": "warm"})
    lineage = second.topic_lineage
    assert dict(lineage["status"].value_counts().rows()) == {"kept": 11, "new": 1, "retired": 1}
    assert lineage.filter(status="new")["topic_id"].item() == 12
    assert "doxycycline" in second.topic_terms.filter(pl.col("rank") <= 10, topic_id=12)["term"]
    assert lineage.filter(status="kept")["shared_words"].mean() >= 8
    main = second.note_topics.sort("weight").unique("note_id", keep="last")
    assert set(main.filter(pl.col("note_id").is_in([b["note_id"] for b in bites]))["topic_id"]) == {
        12
    }

    cold = night(rows[:600] + bites + rows[640:], THEMES | UNGATED | {"seed": 1}, cold=True)
    assert len(cold.topic_lineage.filter(status="kept")) >= 9
    assert lineage.filter(status="retired")["topic_id"].item() not in cold.topics["topic_id"]
    assert cold.topics.drop_nulls("name").select("topic_id", "name").rows() == [
        (named, "Best <b>topic</b>")
    ]


def test_the_ids_of_a_run_that_was_held_back_and_pruned_are_not_used_again(night, rows):
    night(rows[:300])
    strict = {"nightly.same_topic": 1.0, "nightly.keep_runs": 1}
    ids = [set(night(rows[:size], strict).topics["topic_id"]) for size in (150, 151, 152)]
    assert ids == [{4, 5, 6, 7}, {8, 9, 10, 11}, {12, 13, 14, 15}]


@pytest.mark.parametrize("models", [["tpm"], ["metrnn"]])
def test_a_night_of_shuffled_words_is_held_back(night, rows, tmp_path, models):
    settings = THEMES | {"models": models, "metrnn.hidden": 24, "metrnn.epochs": 3}
    first = night(rows[:600], settings)
    words = [word for row in rows[600:630] for word in row["text"].split()]
    random.Random(0).shuffle(words)
    shuffled = [row | {"text": " ".join(words[n::30])} for n, row in enumerate(rows[600:630])]
    held = night(rows[:600] + shuffled, settings)
    assert held.status == "held_back"
    assert any("gate.surprise" in reason for reason in held.manifest["objections"])
    assert clintopics.load(tmp_path / "workspace").run_id == first.run_id
    assert night(rows[:600] + shuffled, settings).status == "unchanged"
    assert night(rows[:600] + shuffled + rows[630:700], settings).status == "held_back"
    assert night(rows[:630], settings).status == "promoted"


@pytest.mark.parametrize(
    ("size", "change", "reason"),
    [
        (200, {}, "gate.lost_notes"),
        (300, {"tpm.topics": 1}, "gate.perplexity"),
        (300, {"tpm.iterations": 1, "tpm.start_iterations": 0}, "gate.npmi"),
    ],
)
def test_a_worse_run_is_held_back(night, rows, size, change, reason):
    night(rows[:300], THEMES)
    assert reason in " ".join(night(rows[:size], THEMES | change).manifest["objections"])


def test_a_smaller_vocabulary_cannot_win_for_being_smaller(night, rows):
    def perplexity(run):
        return run.manifest["models"]["tpm"]["metrics"]["valid_perplexity"]

    whole = night(rows[:300], THEMES)
    small = night(rows[:300], THEMES | {"corpus.max_words": 40, "gate.perplexity": 0})
    assert perplexity(small) < perplexity(whole) / 2
    assert "gate.perplexity" in " ".join(small.manifest["objections"])


def test_a_rollback_holds_until_it_is_released_and_outlives_pruning(night, rows, tmp_path, promote):
    workspace, keep = Workspace(tmp_path / "workspace"), {"nightly.keep_runs": 1} | UNGATED
    first, second = night(rows[:150], keep), night(rows[:152], keep)
    assert promote(first.run_id)
    held = [night(rows[:size], keep) for size in (154, 156)]
    assert "rolled back" in held[1].manifest["objections"][0]
    kept = [run.run_id for run in workspace.published()]
    assert kept == [first.run_id, second.run_id, held[1].run_id]
    assert workspace.current().run_id == first.run_id
    end_rollback(workspace)
    assert night(rows[:156], keep).status == "promoted"


def test_promoting_a_run_that_was_held_back_holds_nothing(night, rows, tmp_path, promote):
    night(rows[:300])
    held, workspace = night(rows[:150]), Workspace(tmp_path / "workspace")
    assert not promote(held.run_id)
    assert clintopics.load(workspace.path).status == "promoted"
    assert night(rows[:152], UNGATED).manifest["parent_run_id"] == held.run_id


def test_a_copied_workspace_goes_on(night, rows, tmp_path):
    first = night(rows[:150])
    copy = shutil.copytree(tmp_path / "workspace", tmp_path / "copy")
    second = night(rows[:152], UNGATED | {"workspace": copy})
    assert second.manifest["parent_run_id"] == first.run_id
    assert clintopics.load(copy).run_id == second.run_id


@pytest.mark.parametrize(
    "file", ["state.json", "latest/manifest.json", "latest/models/tpm/model.json"]
)
def test_a_newer_format_is_refused(night, rows, tmp_path, file):
    night(rows[:150])
    path = tmp_path / "workspace" / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(clintopics.InputError, match=r"format version 99.*Upgrade clintopics"):
        night(rows[:152])


def test_empty_new_notes_are_held_back_night_after_night_until_the_input_is_restored(
    night, rows, tagged, tmp_path
):
    settings = load_settings(None, {"workspace": tmp_path / "workspace"})
    first = night(rows[:150])
    broken = rows[:150] + [row | {"text": ""} for row in rows[150:160]]
    held = night(broken)
    assert held.status == "held_back"
    assert held.rejected["reason"].to_list() == ["empty_text"] * 10
    assert f"clintopics promote {held.run_id}" in held.manifest["objections"][-1]

    assert night(broken).status == "unchanged"
    held_back, not_tracked = check_health(settings).problems  # these nights skip MLflow
    assert f"still that of {held.run_id}" in held_back
    restored = night(rows[:150])
    assert (restored.status, restored.run_id) == ("unchanged", first.run_id)
    assert check_health(settings).problems == [not_tracked]


def test_neither_a_truncated_export_nor_a_trial_empties_the_cache(night, rows, tagged, tmp_path):
    night(rows[:150])
    assert night(rows[:100]).status == "held_back"
    settings = load_settings(None, {"workspace": tmp_path / "workspace"})
    trial = settings.model_copy(
        update={"input": InputSettings(paths=[str(tmp_path / "notes.csv")])}
    )
    retrain(Runner(), trial, until="phrases")
    tagged.clear()
    assert night(rows[:152], UNGATED).status == "promoted"
    assert len(tagged) == 2
    caches = sorted(path.name.partition("-")[0] for path in tmp_path.glob("workspace/cache/*"))
    assert caches == ["clean", "input", "phrases"]


def test_held_back_runs_do_not_displace_the_run_to_roll_back_to(night, rows):
    keep = {"nightly.keep_runs": 2}
    first, _ = night(rows[:150], keep), night(rows[:152], keep | UNGATED)
    held = [night(rows[:size], keep) for size in (100, 101, 102)]
    assert [run.path.exists() for run in (first, *held)] == [True, False, True, True]


def test_a_renamed_patient_column_is_refused_and_nothing_is_published(night, rows, tmp_path):
    first = night(rows[:150])
    renamed = [{key.replace("patient_id", "who"): row[key] for key in row} for row in rows[:160]]
    with pytest.raises(clintopics.InputError, match=r"no longer has a patient.*input\.patient"):
        night(renamed, UNGATED, cold=True)
    assert [run.run_id for run in Workspace(tmp_path / "workspace").published()] == [first.run_id]
    assert night(renamed, UNGATED | {"input.patient": "who"}).status == "promoted"


def test_after_a_new_stop_list_the_new_notes_are_still_checked(night, rows):
    night(rows[:300], THEMES)
    words = [word for row in rows[300:330] for word in row["text"].split()]
    random.Random(0).shuffle(words)
    shuffled = [row | {"text": " ".join(words[n::30])} for n, row in enumerate(rows[300:330])]
    changed = THEMES | {"clean.stopwords": ["english"], "gate.surprise": 1.5}
    objections = night(rows[:300] + shuffled, changed).manifest["objections"]
    assert "gate.surprise" in " ".join(objections)
    assert night(rows[:330], changed).manifest["drift"]["surprise.tpm"] < 1.5


def test_dropping_a_model_gets_a_warning(night, rows):
    night(rows[:150], {"models": ["tpm", "lda"], "lda.iterations": 5, "lda.topics": 2})
    assert "The current run has lda" in night(rows[:150]).manifest["warnings"][0]
