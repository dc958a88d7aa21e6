from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from clintopics import example
from clintopics.schemas.metadata import FieldEncoding, MetadataEncoding
from clintopics.tasks.insights import stage
from clintopics.tasks.insights.effects import topic_effects
from clintopics.tasks.insights.trends import topic_trends, unit_for
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder


@pytest.fixture(scope="module")
def population(example_run):
    """The example's notes with their fitted proportions."""
    run = RunFolder(example_run.path)
    corpus = Corpus(run)
    notes, x = stage._modelled(run, corpus)
    theta = stage._proportions(run, "tpm", notes["note_id"], 11)
    return corpus.encoding, x, theta, notes["patient"].to_numpy()


def effects(encoding, x, theta, patients):
    return topic_effects(encoding, x, theta, patients, min_patients=5)


def test_each_planted_effect_is_found_with_its_sign_and_rough_size(example_run):
    assert set(example_run.topic_effects["model"]) == {"tpm"}
    notes = example.generate()
    found = example_run.topic_effects.filter(field="services")
    for service in example.planted()["topics"]:
        # Two topics share a note's sentences 65 to 35.
        planted = np.mean(
            [
                1 if n.topics == [service] else (0.65, 0.35)[n.topics.index(service)]
                for n in notes
                if service in n.topics
            ]
        )
        best = found.filter(value=service).sort("effect").row(-1, named=True)
        assert best["q_value"] < 1e-6
        assert 0.4 * planted < best["effect"] < 1.1 * planted
    assert (example_run.topic_effects.filter(field="sex")["q_value"] > 0.01).all()


def test_an_effect_is_adjusted_for_the_other_fields():
    generator = np.random.default_rng(0)
    age = generator.normal(size=2000)
    ward = (age + generator.normal(size=2000) > 0).astype(int)
    theta = (0.3 + 0.05 * age + 0.02 * generator.normal(size=2000))[:, None]
    fields = [
        FieldEncoding(name="ward", kind="categorical", levels=["a", "b"]),
        FieldEncoding(name="age", kind="numeric", centre=[50], scale=[20]),
    ]
    x = sparse.csr_array(np.column_stack([np.eye(4)[ward], age, np.zeros(2000)]))
    found = effects(MetadataEncoding(fields=fields), x, theta, np.arange(2000))
    assert found["value"].to_list() == ["a", "b", "+10"]
    np.testing.assert_allclose(found["effect"], [0, 0, 0.025], atol=0.002)


def categorical_effects(theta, patients=None, **columns):
    """Each column numbers its levels. The values are named by field and number."""
    fields = [
        FieldEncoding(
            name=name, kind="categorical", levels=[f"{name}{n}" for n in range(max(levels) + 1)]
        )
        for name, levels in columns.items()
    ]
    x = np.hstack([np.eye(field.width)[columns[field.name]] for field in fields])
    patients = np.arange(len(x)) if patients is None else patients
    found = effects(MetadataEncoding(fields=fields), sparse.csr_array(x), theta[:, None], patients)
    return {row["value"]: row for row in found.to_dicts()}


@pytest.mark.parametrize("unpaired", [0, 1, 2])
def test_an_effect_within_patients_is_found(unpaired):
    generator, notes = np.random.default_rng(0), np.arange(1000 + unpaired)
    patients, later = np.where(notes < 1000, notes // 2, notes), notes % 2 * (notes < 1000)
    theta = generator.random(len(notes) + 1)[patients] / 2 + generator.random(len(notes)) / 10
    found = categorical_effects(theta + 0.1 * later, patients, kind=later)["kind1"]
    assert found["effect"] == pytest.approx(0.1, abs=0.01)
    assert found["q_value"] < 1e-50


def test_what_two_fields_share_is_credited_to_both():
    generator, ward = np.random.default_rng(0), np.arange(4000) % 4
    sex = (generator.random(4000) < 0.2 + 0.2 * ward) * 1
    theta = np.array([0.1, 0.2, 0.3, 0.6])[ward] + 0.05 * sex + generator.random(4000) / 100
    found = categorical_effects(theta, ward=ward, hospital=ward // 2, sex=sex)
    sizes = [found[value]["effect"] for value in ("ward3", "hospital1", "sex1")]
    np.testing.assert_allclose(sizes, [0.4, 0.3, 0.05], atol=0.002)


def test_a_rare_pair_of_twin_values_leaves_the_others_adjusted():
    generator = np.random.default_rng(0)
    sex = generator.integers(2, size=3000)
    ward = np.where(generator.random(3000) < 0.8, sex, 1 - sex)
    theta = 0.2 + 0.1 * sex + generator.random(3000) / 100
    ward[:6] = sex[:6] = 2
    found = categorical_effects(theta, ward=ward, sex=sex)
    sizes = [found[value]["effect"] for value in ("ward1", "sex1")]
    np.testing.assert_allclose(sizes, [0, 0.1], atol=0.002)


def test_no_effect_rests_on_too_few_patients_on_the_other_side():
    theta = np.random.default_rng(0).random(1000)
    assert not categorical_effects(theta, test=(np.arange(1000) < 4) * 1)
    assert len(categorical_effects(theta, test=(np.arange(1000) < 5) * 1)) == 2


def test_intervals_cover_the_populations_difference(population):
    encoding, x, theta, patients = population
    truth, generator, covered = effects(*population), np.random.default_rng(0), []
    notes_of = [np.flatnonzero(patients == patient) for patient in np.unique(patients)]
    for _ in range(60):
        drawn = [notes_of[n] for n in generator.integers(len(notes_of), size=400)]
        notes, owners = np.concatenate(drawn), np.repeat(np.arange(400), list(map(len, drawn)))
        both = effects(encoding, x[notes], theta[notes], owners).join(
            truth, on=["field", "value", "topic"]
        )
        covered.append(both["effect_right"].is_between(both["low"], both["high"]).mean())
    assert 0.9 <= np.mean(covered) <= 0.99


def test_shuffled_metadata_yields_discoveries_no_more_often_than_stated(population):
    """With values as rare as five patients', where the clustered variance alone fails."""
    _, _, theta, patients = population
    owners, generator = np.unique(patients, return_inverse=True)[1], np.random.default_rng(0)
    field = FieldEncoding(name="unit", kind="categorical", levels=list("abcdefghijkl"))
    units = np.minimum(np.sqrt(np.arange(owners.max() + 1) / 5).astype(int), 11)
    with_discoveries = [
        (found["q_value"] <= 0.05).any()
        for _ in range(200)
        for x in [sparse.csr_array(np.eye(14)[generator.permutation(units)[owners]])]
        for found in [effects(MetadataEncoding(fields=[field]), x, theta, patients)]
    ]
    assert np.mean(with_discoveries) <= 0.05


def test_trends_show_gaps_thin_periods_undated_notes_and_a_rise():
    months = [1, 2, 3, 6] * 100 + [5] * 4
    dates = pl.Series([date(2024, month, 9) for month in months] + [None] * 20)
    theta = np.random.default_rng(0).dirichlet([2, 2, 6], len(dates))
    theta[:400][3::4, 0] += 0.15
    found = topic_trends(dates, theta, np.arange(len(dates)), unit="month", min_patients=5)
    first = found.filter(topic=0)
    assert first["status"].to_list() == [*["shown"] * 3, "gap", "too_few", "shown", "shown"]
    assert first["notes"].to_list() == [100, 100, 100, 0, None, 100, 20]
    assert first["prevalence"].is_null().to_list() == [False] * 3 + [True] * 2 + [False] * 2
    assert first["period"][-1] is None
    assert found.filter("rising").select("topic", "period").rows() == [(0, date(2024, 6, 1))]
    january = theta[:400:4, 0]
    assert first["prevalence"][0] == pytest.approx(january.mean())
    assert first["high"][0] - january.mean() == pytest.approx(0.198 * january.std(ddof=1), rel=0.15)


@pytest.mark.parametrize("notes", [400, 3000])
def test_a_date_of_birth_is_not_shown_and_changes_neither_the_unit_nor_the_gaps(notes):
    days = [date(2024, 1, 1) + timedelta(n % 365) for n in range(notes - 1)]
    dates = pl.Series([*days, date(1948, 3, 8)])
    assert unit_for(dates, min_patients=5) == "month"
    found = topic_trends(dates, np.ones((notes, 1)), np.arange(notes), unit="month", min_patients=5)
    assert found["period"].to_list() == [date(2024, month, 1) for month in range(1, 13)]


@pytest.mark.parametrize("size", [5, 30])
def test_a_thin_periods_interval_covers_a_topic_that_most_notes_lack(size):
    dates = pl.Series([date(2020 + n // 12, 1 + n % 12, 1) for n in range(36)] * size)
    theta = np.random.default_rng(0).dirichlet([0.02] * 50, len(dates))
    found = topic_trends(dates, theta, np.arange(len(dates)), unit="month", min_patients=5)
    assert found.select(pl.lit(0.02).is_between("low", "high").mean()).item() > 0.93


def test_shifted_dates_get_a_warning_and_no_trends(night, rows):
    run = night(rows[:150], {"insights.shifted_dates": True})
    assert run.topic_trends.is_empty()
    assert "shifted" in run.manifest["warnings"][-1]


def test_examples_are_a_topics_heaviest_notes_one_for_a_patient(example_run, cli):
    topic = example_run.topics.filter(model="tpm")["topic_id"][0]
    examples = example_run.examples(topic)
    weights = example_run.note_topics.filter(model="tpm", topic_id=topic).sort("weight")
    assert examples.select("note_id", "weight").row(0) == weights.select("note_id", "weight").row(
        -1
    )
    assert examples["patient_id"].n_unique() == len(examples) == 10
    printed = cli("topics", "-w", example_run.path.parents[1], "-t", topic, "--examples").stdout
    assert all(note_id in printed for note_id in examples["note_id"])
