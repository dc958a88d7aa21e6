"""The tables `topic_effects`, `topic_trends` and `topic_examples`."""

import shutil
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import sparse, stats

from clintopics import example
from clintopics.schemas.metadata import FieldEncoding, MetadataEncoding
from clintopics.tasks.counting.periods import choose_period_unit
from clintopics.tasks.insights import stage
from clintopics.tasks.insights.effects import topic_effects
from clintopics.tasks.insights.theta import StoredTheta
from clintopics.tasks.insights.trends import topic_trends
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder


@pytest.fixture(scope="module")
def population(example_run, tmp_path_factory):
    """The example's notes with their fitted proportions."""
    run = RunFolder(shutil.copytree(example_run.path, tmp_path_factory.mktemp("copy") / "run"))
    run.work.path.mkdir()
    corpus = Corpus(run)
    notes, x = stage._modelled_notes(run, corpus, threads=2)
    theta = StoredTheta(run, "tpm", notes, example.SETTINGS["tpm.topics"])[np.arange(len(notes))]
    return corpus.encoding, x, theta, notes["patient"].to_numpy()


def effects(encoding, x, theta, patients):
    return topic_effects(encoding, x, theta, patients, min_patients=5)


def planted_share(note, topic):
    """The share of a note's sentences that the example gives to one of the note's topics."""
    if note.topics == [topic]:
        return 1
    return 0.65 if note.topics[0] == topic else 0.35


@pytest.mark.slow
def test_each_planted_effect_is_found_with_its_sign_and_rough_size(example_run):
    assert set(example_run.topic_effects["model"]) == {"tpm"}
    notes = example.generate()
    found = example_run.topic_effects.filter(field="services")
    for service in example.planted()["topics"]:
        with_service = [note for note in notes if service in note.topics]
        planted = np.mean([planted_share(note, service) for note in with_service])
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
    """500 patients have an earlier and a later note, and `unpaired` more have only one."""
    generator = np.random.default_rng(0)
    notes = np.arange(1000 + unpaired)
    is_paired = notes < 1000
    patients = np.where(is_paired, notes // 2, notes)
    later = np.where(is_paired, notes % 2, 0)
    theta = generator.random(len(notes) + 1)[patients] / 2 + generator.random(len(notes)) / 10
    found = categorical_effects(theta + 0.1 * later, patients, kind=later)["kind1"]
    assert found["effect"] == pytest.approx(0.1, abs=0.01)
    assert found["q_value"] < 1e-50


def test_what_two_fields_share_is_credited_to_both():
    generator = np.random.default_rng(0)
    ward = np.arange(4000) % 4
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


@pytest.mark.slow
def test_intervals_cover_the_populations_difference(population):
    """The example's patients are the population, and samples of 400 are drawn from them."""
    encoding, x, theta, patients = population
    truth = effects(encoding, x, theta, patients).rename({"effect": "truth"})
    truth = truth.select("field", "value", "topic", "truth")
    notes_by_patient = [np.flatnonzero(patients == patient) for patient in np.unique(patients)]
    generator = np.random.default_rng(0)
    coverages = []
    for _ in range(60):
        drawn = [notes_by_patient[n] for n in generator.integers(len(notes_by_patient), size=400)]
        notes = np.concatenate(drawn)
        drawn_patients = np.repeat(np.arange(400), [len(own) for own in drawn])
        found = effects(encoding, x[notes], theta[notes], drawn_patients)
        found = found.join(truth, on=["field", "value", "topic"])
        coverages.append(found["truth"].is_between(found["low"], found["high"]).mean())
    assert 0.9 <= np.mean(coverages) <= 0.99


@pytest.mark.slow
def test_shuffled_metadata_yields_discoveries_no_more_often_than_stated(population):
    """With values as rare as five patients', where the clustered variance alone fails."""
    _, _, theta, patients = population
    distinct_patients, patient_of_note = np.unique(patients, return_inverse=True)
    field = FieldEncoding(name="unit", kind="categorical", levels=list("abcdefghijkl"))
    encoding = MetadataEncoding(fields=[field])
    # The units have 5, 15, 25, ... patients, and the last has the rest.
    units = np.minimum(np.sqrt(np.arange(len(distinct_patients)) / 5).astype(int), 11)
    generator = np.random.default_rng(0)
    has_discovery = []
    for _ in range(200):
        unit_of_note = generator.permutation(units)[patient_of_note]
        x = sparse.csr_array(np.eye(field.width)[unit_of_note])
        found = effects(encoding, x, theta, patients)
        has_discovery.append((found["q_value"] <= 0.05).any())
    assert np.mean(has_discovery) <= 0.05


def test_trends_show_gaps_thin_periods_undated_notes_and_a_rise():
    months = [1, 2, 3, 6] * 100 + [5] * 4
    dates = pl.Series([date(2024, month, 9) for month in months] + [None] * 20)
    theta = np.random.default_rng(0).dirichlet([2, 2, 6], len(dates))
    theta[np.flatnonzero(np.array(months) == 6), 0] += 0.15
    found = topic_trends(dates, theta, np.arange(len(dates)), unit="month", min_patients=5)
    first = found.filter(topic=0)
    assert first["status"].to_list() == [*["shown"] * 3, "gap", "too_few", "shown", "shown"]
    assert first["notes"].to_list() == [100, 100, 100, 0, None, 100, 20]
    assert first["prevalence"].is_null().to_list() == [False] * 3 + [True] * 2 + [False] * 2
    assert first["period"][-1] is None
    assert found.filter("rising").select("topic", "period").rows() == [(0, date(2024, 6, 1))]
    assert first["prevalence"][0] == pytest.approx(theta[:400:4, 0].mean())


def test_a_trends_interval_is_the_wider_of_its_periods_own_and_the_pooled_one():
    """With one note for each patient, both are Student's intervals that statsmodels gives."""
    sizes = np.array([40, 8, 100])
    months = np.repeat([1, 2, 3], sizes)
    spreads = np.repeat([0.1, 0.01, 0.05], sizes)
    proportions = np.random.default_rng(0).normal(0.5, spreads)
    dates = pl.Series([date(2024, month, 9) for month in months])
    patients = np.arange(len(dates))

    found = topic_trends(dates, proportions[:, None], patients, unit="month", min_patients=5)

    fit = sm.OLS(proportions, np.eye(3)[months - 1]).fit()
    own_errors = fit.HC1_se * np.sqrt(sizes / (sizes - 1))
    pooled_errors = fit.bse
    assert (own_errors > pooled_errors).tolist() == [True, False, False]
    errors = np.maximum(own_errors, pooled_errors)
    low, high = stats.t.interval(0.95, sizes - 1, fit.params, errors)
    np.testing.assert_allclose(found["prevalence"], fit.params, rtol=1e-10)
    np.testing.assert_allclose(found["low"], low, rtol=1e-10)
    np.testing.assert_allclose(found["high"], high, rtol=1e-10)


@pytest.mark.parametrize("notes", [400, 3000])
def test_a_date_of_birth_is_not_shown_and_changes_neither_the_unit_nor_the_gaps(notes):
    days = [date(2024, 1, 1) + timedelta(n % 365) for n in range(notes - 1)]
    dates = pl.Series([*days, date(1948, 3, 8)])
    assert choose_period_unit(dates, min_patients=5) == "month"
    found = topic_trends(dates, np.ones((notes, 1)), np.arange(notes), unit="month", min_patients=5)
    assert found["period"].to_list() == [date(2024, month, 1) for month in range(1, 13)]


@pytest.mark.parametrize("size", [5, 30])
def test_a_thin_periods_interval_covers_a_topic_that_most_notes_lack(size):
    dates = pl.Series([date(2020 + n // 12, 1 + n % 12, 1) for n in range(36)] * size)
    theta = np.random.default_rng(0).dirichlet([0.02] * 50, len(dates))
    found = topic_trends(dates, theta, np.arange(len(dates)), unit="month", min_patients=5)
    coverage = found.select(pl.lit(0.02).is_between("low", "high").mean()).item()
    assert coverage > 0.93


@pytest.mark.slow
def test_shifted_dates_get_a_warning_and_no_trends(night, rows):
    run = night(rows[:150], {"insights.shifted_dates": True})
    assert run.topic_trends.is_empty()
    assert "shifted" in run.manifest["warnings"][-1]


@pytest.mark.slow
def test_examples_are_a_topics_heaviest_notes_one_for_a_patient(example_run, cli):
    topic = example_run.topics.filter(model="tpm")["topic_id"][0]
    examples = example_run.examples(topic)
    weights = example_run.note_topics.filter(model="tpm", topic_id=topic).sort("weight")
    heaviest = weights.select("note_id", "weight").row(-1)
    assert examples.select("note_id", "weight").row(0) == heaviest
    assert examples["patient_id"].n_unique() == len(examples) == 10
    printed = cli("topics", "-w", example_run.path.parents[1], "-t", topic, "--examples").stdout
    assert all(note_id in printed for note_id in examples["note_id"])


def test_a_flag_is_compared_with_its_blanks():
    flagged = np.arange(200) % 4 == 0
    share = 0.2 + 0.3 * flagged + np.random.default_rng(0).normal(0, 0.01, 200)
    field = FieldEncoding(name="died", kind="categorical", levels=["Y"])
    metadata = np.zeros((200, field.width))
    metadata[flagged, 0] = metadata[~flagged, -1] = 1
    theta = np.column_stack([share, 1 - share])
    found = effects(
        MetadataEncoding(fields=[field]), sparse.csr_array(metadata), theta, np.arange(200)
    )
    assert found["value"].to_list() == ["Y", "Y"]
    assert found["effect"].to_list() == pytest.approx([0.3, -0.3], abs=0.01)


def test_no_two_examples_are_near_copies(night, rows):
    copied = rows[0]["text"]
    copies = [row | {"text": f"{copied} Seen on day {n}."} for n, row in enumerate(rows[200:230])]
    run = night(rows[:200] + copies, {"insights.examples": 30})
    per_topic = [run.examples(topic)["text"].str.starts_with(copied).sum() for topic in range(4)]
    assert max(per_topic) == 1


def test_insights_are_the_same_if_few_notes_are_read_at_a_time(
    night, rows, tmp_path, monkeypatch, assert_same_tables
):
    settings = {"insights.examples": 2}
    at_once = night(rows[:300], settings)
    monkeypatch.setattr("clintopics.tasks.insights.examples._WEIGHTS_AT_ONCE", 100)
    monkeypatch.setattr("clintopics.models.analysis.regression._VALUES_AT_ONCE", 100)
    streamed = night(rows[:300], settings | {"workspace": tmp_path / "other"})
    assert_same_tables(streamed, at_once, "topic_examples")
    for table, column in (("topic_effects", "high"), ("topic_trends", "prevalence")):
        found, expected = (getattr(run, table)[column] for run in (streamed, at_once))
        np.testing.assert_allclose(found, expected, atol=1e-9)
