import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clintopics import SettingsError, example
from clintopics.tasks.evaluate.coherence import open_reference
from clintopics.tasks.evaluate.notes import rounded
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder

MODELS = ["tpm", "metrnn"]


def metric(run, model, name, column="value"):
    return run.metrics.filter(model=model, metric=name)[column].item()


@pytest.mark.parametrize("model", MODELS)
def test_the_tables_agree_with_the_metrics(example_run, model):
    scores = example_run.note_scores.filter(model=model).join(example_run.corpus, on="note_id")
    for split in ("valid", "test"):
        part = scores.filter(split=split)
        perplexity = np.exp(-part["log_likelihood"].sum() / part["words"].sum())
        assert metric(example_run, model, f"{split}_perplexity") == pytest.approx(perplexity)
    topics = example_run.topics.filter(model=model)
    assert metric(example_run, model, "npmi") == pytest.approx(topics["npmi"].mean())
    assert topics["prevalence"].sum() == pytest.approx(1)
    curve = example_run.manifest["models"][model]["curves"]["valid_perplexity"]
    kept = curve[-1][1] if model == "tpm" else min(value for _, value in curve)
    assert metric(example_run, model, "valid_perplexity") == pytest.approx(kept, rel=1e-5)


def test_each_notes_weights_sum_to_one(example_run):
    sums = example_run.note_topics.group_by("note_id", "model").agg(pl.col("weight").sum())
    assert len(sums) == 2 * example.NOTES
    np.testing.assert_allclose(sums["weight"], 1)


def test_terms_are_ranked_readable_and_of_their_kind(example_run):
    terms = example_run.topic_terms
    for (_, _, kind), listed in terms.group_by("model", "topic_id", "kind"):
        assert listed["rank"].to_list() == list(range(1, len(listed) + 1))
        assert 0 < listed["weight"].sum() <= 1 + 1e-9
        assert ((listed["words"].list.len() > 1) == (kind == "phrase")).all()
    shown = set(terms["term"])
    assert {"palpitations", "coronary artery disease", "shortness of breath"} <= shown
    assert not {"palpit", "<unk>", "of", "mg"} & shown


def test_notes_without_known_words_get_a_reason_and_no_score(stages, small_settings, write_csv):
    texts = {"empty": "The ___ was.", "unknown": "Zebedee Quill", "one": "Wheezing"}
    rows = [note.row for note in example.generate(200)]
    rows += [rows[0] | {"note_id": name, "text": text} for name, text in texts.items()]
    rows += [rows[0] | {"note_id": "copy", "setting": "unheard of"}]
    run = stages(small_settings | {"input.paths": write_csv(rows)})

    def column(model, name, *ids):
        return [run.note_scores.filter(model=model, note_id=i)[name].item() for i in ids]

    for model in MODELS:
        assert column(model, "reason", *texts) == ["no_words", "no_known_words", None]
        assert column(model, "perplexity", "empty", "unknown") == [None, None]
    assert set(run.note_topics["note_id"]) & {*texts, "copy"} == {"one", "copy"}
    assert run.corpus.filter(note_id="copy")["split"].item() == "duplicate"
    assert len(set(column("tpm", "perplexity", "copy", rows[0]["note_id"]))) == 1
    assert len(set(column("metrnn", "perplexity", "copy", rows[0]["note_id"]))) == 2


def test_runs_repeat(stages, small_settings):
    first, second = stages(small_settings), stages(small_settings)
    for table in first.tables:
        frames = [run.scan(table).drop("run_id").collect() for run in (first, second)]
        if table == "metrics":
            frames = [frame.filter(~pl.col("metric").str.contains("second")) for frame in frames]
        assert_frame_equal(*frames, check_exact=True)


def test_the_comparison_key_follows_protocol_vocabulary_and_held_out_set(stages, small_settings):
    def key(run, model="tpm", split="test"):
        return metric(run, model, f"{split}_perplexity", "comparison_key")

    base, tpm = stages(small_settings), small_settings | {"models": ["tpm"]}
    assert key(base) == key(stages(tpm | {"tpm.topics": 2, "seed": 5}))
    smaller = stages(tpm | {"corpus.max_words": 100})
    assert len({key(base), key(base, "metrnn"), key(base, split="valid"), key(smaller)}) == 4


def test_coherence_can_use_another_corpus(stages, small_settings, tmp_path):
    pl.DataFrame({"words": [["unrelated"], []]}).write_parquet(tmp_path / "other.parquet")
    run = stages(
        small_settings | {"models": ["tpm"], "evaluate.reference": tmp_path / "other.parquet"}
    )
    assert metric(run, "tpm", "npmi") == -1
    with pytest.raises(SettingsError, match="not Parquet with a column `words`"):
        open_reference(str(run.path / "topics"))


def test_notes_of_unknown_words_count_in_the_rate_but_get_no_perplexity(stages, write_csv):
    rows = [{"text": f"cough fever rash wheeze {n}", "part": "train"} for n in range(30)]
    for part in ("valid", "test"):
        rows += [
            {"text": text, "part": part}
            for text in (f"cough {part}x fever rash", f"qa qb qc qe {part}y")
        ]
    settings = {
        "input.paths": write_csv(rows),
        "input.split": "part",
        "corpus.drop_templates": False,
        "phrases.enabled": False,
    }
    facts = stages(settings | {"models": "tpm", "tpm.topics": 1}).manifest["models"]["tpm"]
    # The second halves are "fever rash" and three of the five unknown words.
    assert facts["metrics"]["oov_rate"] == 3 / 5
    assert facts["metrics"]["valid_perplexity"] == pytest.approx(
        facts["curves"]["valid_perplexity"][-1][1]
    )


def test_a_null_word_of_a_reference_corpus_is_unknown(small_run):
    word = small_run.vocabulary["word"][5]
    ids, starts = Corpus(RunFolder(small_run.path)).word_ids(pl.Series([[word, None], None]))
    assert (ids.tolist(), starts.tolist()) == ([5, 0], [0, 2, 2])


@pytest.mark.parametrize("concentration", [0.001, 0.05, 5])
def test_stored_weights_have_few_digits_are_positive_and_sum_to_one(concentration):
    exact = np.random.default_rng(0).dirichlet([concentration] * 80, 500).clip(1e-12)
    stored = rounded(exact)
    assert (stored > 0).all()
    np.testing.assert_allclose(stored.sum(axis=1), 1, atol=1e-9)
    np.testing.assert_allclose(stored, exact, atol=1.6e-4)
    others = np.sort(stored)[:, :-2]
    np.testing.assert_allclose(others[others >= 1e-4], others[others >= 1e-4].round(4), atol=1e-15)
