import json
import math
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clintopics
from clintopics import example


@pytest.fixture(scope="module")
def notes():
    return pl.DataFrame([note.row for note in example.generate()])


def test_scoring_the_runs_own_notes_gives_its_own_tables(example_run, notes):
    scores = example_run.score(notes)
    for table in ("note_scores", "mentions"):
        assert_frame_equal(
            getattr(scores, table), getattr(example_run, table), check_row_order=False, rel_tol=1e-3
        )
    four_decimals = {"rel_tol": 0, "abs_tol": 2e-4}  # as the run stores them
    assert_frame_equal(
        scores.note_topics, example_run.note_topics, check_row_order=False, **four_decimals
    )


def test_it_uses_the_runs_lexicon_stop_list_and_templates_after_the_files_are_gone(
    night, rows, tmp_path
):
    (tmp_path / "own.csv").write_text("term\nzorblat pump\n")
    (tmp_path / "stop.txt").write_text("woman\n")
    some = [row | {"text": f"Zorblat pump. {row['text']}"} for row in rows[:200]]
    own = {"phrases.lexicons": [tmp_path / "own.csv"], "clean.stopwords": [tmp_path / "stop.txt"]}
    run = night(some, own | {"corpus.drop_templates": True, "corpus.template_patients": 30})
    assert len(run.boilerplate)
    for name in ("own.csv", "stop.txt"):
        (tmp_path / name).unlink()
    moved = shutil.move(tmp_path / "workspace", tmp_path / "moved")
    run = clintopics.load(moved)
    scores = run.score(pl.DataFrame(some))
    assert "zorblat pump" in scores.mentions["phrase"]
    assert_frame_equal(scores.note_scores, run.note_scores)
    assert not list(moved.glob("handover/*"))


def test_text_alone_can_be_scored_and_every_row_gets_an_answer(example_run, notes):
    frame = pl.DataFrame({"body": [notes["text"][0], " ", "zzz qqq", None, notes["text"][1]]})
    with pytest.raises(clintopics.InputError, match="body"):
        example_run.score(
            frame.rename({"body": "odd"}).with_columns(other="odd"), settings={"input.text": "body"}
        )
    scores = example_run.score(frame, settings={"input.text": "body"})
    rows = scores.by_row()
    assert rows["rejected"].to_list() == [None, "empty_text", None, "empty_text", None]
    assert rows["tpm_topic"].is_null().to_list() == [False, True, True, True, False]
    own = example_run.note_topics.filter(model="tpm", note_id=notes["note_id"][1]).sort("weight")
    assert rows["tpm_topic"][4] == own["topic_id"][-1]
    assert rows[f"tpm_{own['topic_id'][-1]}"][4] == pytest.approx(own["weight"][-1], abs=0.05)


def test_a_single_row_is_scored_or_rejected(example_run):
    def by_row(text):
        return example_run.score(pl.DataFrame({"text": [text], "date": "01/02/2020"})).by_row()

    empty, unknown, plain = map(by_row, ("", "Zzz qqq.", "Chest pain."))
    assert (empty["rejected"].item(), unknown["unscored"].item()) == (
        "empty_text",
        "no_known_words",
    )
    own = example_run.score(pl.DataFrame({"text": ["Chest pain."]})).note_scores.filter(
        model="metrnn"
    )
    assert own["words"].item() == 3  # "chest", "pain" and the note's end
    assert plain["metrnn_perplexity"].item() == pytest.approx(
        math.exp(-own["log_likelihood"].item() / 3)
    )
    main = example_run.topic_terms.filter(model="tpm", topic_id=plain["tpm_topic"].item())
    assert "chest pain" in main["term"]
    assert plain["tpm_perplexity"].item() < len(example_run.vocabulary) / 2
    assert empty.schema == unknown.schema == plain.schema


def test_the_command_writes_the_same_tables_and_replaces_nothing_else(
    example_run, notes, cli, tmp_path
):
    notes.head(20).write_csv(tmp_path / "new.csv")
    (tmp_path / "clintopics.toml").write_text(
        '[input]\nformat = "parquet"'
    )  # of the training notes
    arguments = "score", "new.csv", "-w", example_run.path.parents[1], "-o"
    assert json.loads(cli(*arguments, "out", "--json").stdout)["notes"] == 20
    scores = example_run.score(tmp_path / "new.csv")
    for table in ("note_topics", "note_scores", "mentions", "rejected"):
        written = pl.read_parquet(tmp_path / "out" / table / "*.parquet")
        assert_frame_equal(written, getattr(scores, table), rel_tol=1e-3)
    cli(*arguments, "out")
    (tmp_path / "out/mentions/mine.parquet").touch()
    assert "did not write" in cli(*arguments, "out", status=2).stderr
    assert "inside the workspace" in cli(*arguments, example_run.path, status=2).stderr


def test_suggestions_follow_the_text_and_the_metadata(example_run):
    assert example_run.suggest("History of coronary artery", count=1)["word"].item() == "disease"

    def chances(setting):
        found = example_run.suggest("A 50-year-old man.", {"setting": setting}, count=10_000)
        assert "<unk>" not in found["word"]
        assert 0.9 < found["probability"].sum() <= 1
        return dict(found.rows())

    settings = example.planted()["settings"]
    lifted = example_run.metadata_terms.filter(pl.col("rank") <= 10, field="setting")
    by_setting = {name: chances(name) for name in settings}
    for name in settings:
        words = lifted.filter(value=name)["term"]
        assert max(settings, key=lambda s: sum(by_setting[s][word] for word in words)) == name


def test_a_seed_repeats_a_sample(example_run):
    first, again, other = (example_run.sample("", words=15, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert len(first.split()) >= 15


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"seting": "x"}, "Did you mean 'setting'"),
        ({"setting": "moon"}, "knows no setting 'moon'"),
        ({"age": "old"}, "takes a number"),
        ({"sex": ["F", "M"]}, "takes 1 value"),
    ],
)
def test_wrong_metadata_is_named(example_run, metadata, message):
    with pytest.raises(clintopics.SettingsError, match=message):
        example_run.suggest("", metadata)


def test_the_command_suggests(example_run, cli):
    arguments = "suggest", "coronary artery", "-w", example_run.path.parents[1]
    given = "--with", "age=80", "--with", "sex=f"
    printed = json.loads(cli(*arguments, *given, "--json").stdout)
    expected = example_run.suggest("coronary artery", {"age": 80, "sex": "F"})
    assert [row["word"] for row in printed["next_words"]] == expected["word"].to_list()
    assert "no language model 'tpm'" in cli(*arguments, "-m", "tpm", status=2).stderr


def test_an_audit_ranks_swapped_values_first_and_names_the_true_ones(example_run, cli, tmp_path):
    true = pl.DataFrame([note.row for note in example.generate(100, seed=5)])
    levels = sorted(set(true["setting"]))
    other = pl.col("setting").replace(levels, levels[1:] + levels[:1])
    swapped = true.with_columns(
        setting=pl.when(pl.int_range(100) < 8).then(other).otherwise("setting")
    )
    audit = example_run.score(swapped, audit="setting").audit
    found = set(audit.head(8).select("note_id", "alternative").rows())
    assert len(found & set(true.head(8).select("note_id", "setting").rows())) >= 7
    assert (audit["log_ratio"][:8] > 0).all()
    assert not audit["implausible"][8:].any()

    swapped.write_csv(tmp_path / "new.csv")
    arguments = "score", "new.csv", "-w", example_run.path.parents[1], "--audit"
    listed = json.loads(cli(*arguments, "setting", "--json").stdout)["implausible"]
    assert [row["note_id"] for row in listed] == audit.filter("implausible")["note_id"].to_list()
    assert "The run has: setting, services, sex" in cli(*arguments, "age", status=2).stderr


@pytest.mark.parametrize("given", ["Jane Roe has pain.", ["Jane Roe " * 80], [{"text": "Jane"}]])
def test_a_note_given_in_place_of_a_path_is_not_repeated(example_run, given):
    with pytest.raises(clintopics.InputError, match="give notes as a frame") as raised:
        example_run.score(given)
    assert "Jane" not in str(raised.value)


def test_scoring_gives_no_advice_on_which_fields_to_train_with(example_run, notes, caplog):
    example_run.score(notes.head(3).with_columns(age=64, setting=pl.lit("unheard of")))
    assert "unknown to the models" in caplog.text
    assert "input.metadata" not in caplog.text
