"""The models against the truth that the synthetic example plants."""

import polars as pl
import pytest

from clintopics import example


def test_the_generator_is_seeded():
    assert example.generate(20) == example.generate(20) != example.generate(20, seed=1)


def matched_topics(run, model):
    """For each planted topic, the share of its pure notes that each fitted topic leads."""
    pure = [(n.row["note_id"], n.topics[0]) for n in example.generate() if len(n.topics) == 1]
    leading = run.note_topics.filter(model=model).sort("weight").group_by("note_id").last()
    joined = pl.DataFrame(pure, ["note_id", "planted"], orient="row").join(leading, on="note_id")
    return {
        planted: notes["topic_id"].value_counts(sort=True, normalize=True).row(0)
        for (planted,), notes in joined.group_by("planted")
    }


@pytest.mark.parametrize("model", ["tpm", "metrnn"])
def test_the_planted_topics_are_recovered(example_run, model):
    matched = matched_topics(example_run, model)
    assert len({topic for topic, _ in matched.values()}) == len(example.planted()["topics"])
    assert min(share for _, share in matched.values()) > 0.9


@pytest.mark.parametrize(
    ("planted", "phrases"),
    [
        ("cardiology", {"chest pain", "coronary artery disease", "cardiac catheterization"}),
        ("respiratory", {"shortness of breath", "productive cough", "right lower lobe"}),
        ("urology", {"urinary tract infection", "ciprofloxacin 500 mg"}),
    ],
)
def test_tpm_shows_the_planted_phrases(example_run, planted, phrases):
    topic, _ = matched_topics(example_run, "tpm")[planted]
    terms = example_run.topic_terms.filter(pl.col("rank") <= 10, model="tpm", topic_id=topic)
    assert phrases <= set(terms["term"])


@pytest.mark.parametrize("setting", example.planted()["settings"])
def test_metrnn_finds_the_words_of_each_setting(example_run, setting):
    terms = example_run.metadata_terms.filter(field="setting", value=setting)
    assert set(terms.filter(pl.col("rank") <= 4)["term"]) == set(
        example.planted()["settings"][setting]["words"]
    )


def test_metrnn_finds_the_words_of_old_age(example_run):
    terms = example_run.metadata_terms.filter(pl.col("rank") <= 10, field="age", value="high")
    assert set(example.planted()["elderly"]["words"]) <= set(terms["term"])
