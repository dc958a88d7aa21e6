"""What earlier releases stored must open, score and go on."""

import json
import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clintopics

STORED = Path(__file__).parent / "stored"
WORKSPACES = sorted(folder.name for folder in STORED.iterdir())
PROJECTS = sorted(folder.name for folder in STORED.glob("release-*"))
NEVER_COLD = {"nightly.cold_days": 1_000_000}  # or these tests would expire


def restore(name, folder):
    shutil.copytree(STORED / name, folder, symlinks=True, dirs_exist_ok=True)
    return clintopics.load(folder / "workspace")


def assert_scores_as_stored(scores, folder):
    expected = pl.read_csv(folder / "scores.csv", schema_overrides={"rejected": pl.String})
    assert_frame_equal(scores.select(expected.columns), expected, check_dtypes=False, rel_tol=1e-3)


@pytest.mark.parametrize("name", WORKSPACES)
def test_it_opens_whole_and_scores_as_it_did(name, tmp_path):
    run = restore(name, tmp_path)
    tables = {folder.parent.name for folder in run.path.glob("*/*.parquet")}
    assert set(run.tables) == tables
    assert all(set(getattr(run, table)["run_id"]) <= {run.run_id} for table in tables)
    assert_scores_as_stored(run.score(tmp_path / "new-notes.csv").by_row(), tmp_path)


@pytest.mark.parametrize("name", WORKSPACES)
def test_it_scores_without_the_tagger(name, tmp_path):
    scores = restore(name, tmp_path).score(pl.DataFrame({"text": ["Asthma, on Tobradex."]}))
    assert scores.mentions["phrase"].to_list() == ["asthma"]


def test_a_run_of_earlier_text_versions_is_followed_cold(stages, rows, write_csv, tmp_path):
    earlier = restore("format-1", tmp_path)
    changes = {"workspace": tmp_path / "workspace", "models": ["tpm", "metrnn"]}
    settings = {k: v for k, v in earlier.manifest["settings"].items() if k != "tracking"} | changes
    settings["input"] |= {"paths": [write_csv(rows[:114])]}
    run = stages(settings)
    assert run.manifest["models"]["tpm"]["start"] == "cold"
    assert set(run.topic_lineage["previous_run_id"]) == {earlier.run_id}
    assert "kept" in run.topic_lineage["status"]
    assert run.corpus["split"][:110].equals(earlier.corpus["split"])


@pytest.mark.parametrize("name", PROJECTS)
def test_the_next_night_is_promoted_and_the_one_after_is_warm(name, stages, tmp_path, monkeypatch):
    earlier = restore(name, tmp_path)
    monkeypatch.chdir(tmp_path)
    notes = pl.read_parquet("next-night.parquet")
    settings = tomllib.loads(Path("clintopics.toml").read_text("utf-8")) | NEVER_COLD
    notes.head(-10).write_csv("notes.csv")
    run = stages(settings)

    assert run.status == "promoted"
    assert run.notes["text"].head(len(earlier.notes)).equals(earlier.notes["text"])
    for model in ("tpm", "metrnn"):
        before, now = (set(one.topics.filter(model=model)["topic_id"]) for one in (earlier, run))
        assert len(before & now) >= 0.7 * len(before)

    assert stages(settings).status == "unchanged"
    notes.write_csv("notes.csv")
    manifest = stages(settings).manifest
    assert manifest["counts"]["new_for_phrases"] == 10
    assert [model["start"] for model in manifest["models"].values()] == ["warm", "warm"]


@pytest.mark.parametrize("name", PROJECTS)
def test_its_mlflow_model_loads_and_scores_as_it_did(name, tmp_path):
    import mlflow

    restore(name, tmp_path)
    shutil.rmtree(tmp_path / "workspace")
    model = mlflow.pyfunc.load_model(str(tmp_path / "mlflow-model"))
    scores = model.predict(pl.read_csv(tmp_path / "new-notes.csv").to_pandas())
    assert_scores_as_stored(pl.from_pandas(scores), tmp_path)


@pytest.mark.parametrize("name", WORKSPACES)
def test_its_topics_can_be_hidden(name, tmp_path, cli):
    def vocabularies(run):
        page = (run.path / "report.html").read_text()
        return json.JSONDecoder().raw_decode(page.partition('"vocabularies":')[2])[0]

    before = restore(name, tmp_path)
    topics, listed = before.topics, vocabularies(before)
    cli("topics", "--topic", 0, "--hide")
    after = clintopics.load(tmp_path / "workspace")
    assert after.topics.select(topics.columns).equals(topics)
    assert after.topics.filter("hidden").select("model", "topic_id").rows() == [("tpm", 0)]
    words = [[*value, [word for word, _ in counted]] for *value, counted in vocabularies(after)]
    assert words == listed != []


@pytest.mark.parametrize("name", WORKSPACES)
def test_it_has_a_brief_and_its_notes_can_be_found(name, tmp_path, cli):
    run = restore(name, tmp_path)
    assert "no signals" in cli("brief").stdout
    mentions = run.mentions.filter(
        ~pl.any_horizontal("negated", "uncertain", "historical", "relative")
    )
    commonest = mentions["phrase"].mode().sort()[0]
    assert set(mentions.filter(phrase=commonest)["note_id"]) <= set(
        run.find(term=commonest)["note_id"]
    )
