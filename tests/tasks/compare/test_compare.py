from datetime import UTC, datetime

import polars as pl
import pytest

from clintopics import SettingsError
from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.schemas.manifest import ModelSummary
from clintopics.tasks.compare.grid import parse_grid, plan_trials, share_corpora
from clintopics.tasks.compare.summary import write_summary
from clintopics.tasks.compare.trials import (
    TrialResult,
    build_shared_corpus,
    comparison_folder,
    run_trial,
)
from clintopics.tasks.config.loading import load_settings


def trials(*assignments, **base):
    return plan_trials(parse_grid(assignments), lambda choices: load_settings(None, base | choices))


def test_values_are_toml_or_plain():
    grid = parse_grid(["a=1,2.5", "b=lstm, gru", 'c=["x", "y"],[]', "d=true,word"])
    assert grid == {"a": [1, 2.5], "b": ["lstm", "gru"], "c": [["x", "y"], []], "d": [True, "word"]}


def test_a_model_is_trained_only_for_the_settings_that_bear_on_it():
    assert [trial.name for trial in trials("tpm.topics=2,3", "lda.unit=word,phrase", "seed=7")] == [
        "tpm tpm.topics=2 seed=7",
        "lda lda.unit=word seed=7",
        "lda lda.unit=phrase seed=7",
        "tpm tpm.topics=3 seed=7",
    ]
    assert [trial.name for trial in trials("models=tpm,lda", "tpm.topics=2")] == [
        "tpm tpm.topics=2",
        "lda",
    ]
    assert len(share_corpora(trials("clean.stem=true,false", "seed=0,1"))) == 2


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ([], "Give something to compare"),
        (["tpm.topics"], "KEY=A,B"),
        (["tpm.topic=1,2"], "Did you mean 'tpm.topics'"),
        (["tpm.topics=0,2"], "cannot be 0"),
        (["rnn.topics=1,2"], "Unknown setting"),
        (["threads=1,2"], "cannot be in a grid"),
        (['input={query="a"},{query="b"}'], "cannot be in a grid"),
    ],
)
def test_a_wrong_grid_is_refused(grid, message):
    with pytest.raises(SettingsError, match=message):
        trials(*grid)


def test_the_best_topics_among_those_that_fit_well_are_recommended(tmp_path):
    scores = {10: (120, 0.3, 1.0), 20: (104, 0.2, 0.9), 40: (100, 0.21, 0.7), 80: (101, 0.1, 0.9)}
    results = [
        TrialResult(
            key=str(topics),
            started=(now := datetime.now(UTC)),
            finished=now,
            corpus_fingerprint="",
            topics="",
            facts=ModelSummary(
                topics=topics,
                device="cpu",
                metrics=dict(
                    zip(["valid_perplexity", "npmi", "topic_diversity"], values, strict=True)
                ),
                comparison_keys={"valid_perplexity": "same"},
            ),
        )
        for topics, values in scores.items()
    ]
    folder = write_summary(tmp_path, trials("tpm.topics=10,20,40,80"), results)
    assert pl.read_parquet(folder / "results.parquet").filter("recommended")["topics"].item() == 20
    assert (folder / "results.png").read_bytes().startswith(b"\x89PNG")


def test_a_trial_that_diverges_is_left_out(small_settings, tmp_path):
    base = small_settings | {"workspace": tmp_path, "threads": 1, "phrases.enabled": False}
    (trial,) = trials("metrnn.learning_rate=1e30", **base)
    with comparison_folder(trial.settings) as folder:
        assert run_trial(folder, build_shared_corpus(folder, [trial]), trial) is None


def test_every_model_goes_through_the_one_evaluator(small_settings, tmp_path):
    small = {"topics": 3, "iterations": 10, "epochs": 1, "hidden": 8}
    base = {
        f"{name}.{option.name}": small[option.name]
        for name, kind in HYPERPARAMETERS.items()
        for option in kind.options()
        if option.name in small
    }
    base |= small_settings | {"workspace": tmp_path, "threads": 1}
    grid = trials(f"models={','.join(HYPERPARAMETERS)}", **base)
    with comparison_folder(grid[0].settings) as folder:
        corpus = build_shared_corpus(folder, grid)
        results = [run_trial(folder, corpus, trial) for trial in grid]
    table = pl.read_parquet(write_summary(folder, grid, results) / "results.parquet")
    assert table.filter(pl.col("npmi").is_null())["model"].to_list() == ["rnn"]
    assert sorted(map(sorted, table.group_by("comparison_key").agg("model")["model"])) == [
        ["crnn", "metrnn", "rnn", "topicrnn"],
        ["lda", "prodlda", "tng"],
        ["topmine"],
        ["tpm"],
    ]
