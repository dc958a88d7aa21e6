"""The table `signals`, the brief, and the notes behind them."""

import json
import random
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import clintopics
from clintopics.tasks.brief import as_markdown, sentence
from clintopics.tasks.counting.population import common_notes
from clintopics.tasks.finding import hint_for_value
from clintopics.tasks.summaries import escape
from clintopics.tasks.term_search import broader_names
from clintopics.tasks.topic_choices import hide_topic
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace

COMPLAINTS = ["cough", "fever", "headache", "nausea", "rash", "dizziness", "back pain", "fatigue"]
FILLER = [
    "garden",
    "window",
    "music",
    "travel",
    "breakfast",
    "daughter",
    "letter",
    "weather",
    "bicycle",
    "kitchen",
]
UNITS = ["north", "south", "east", "west", "=1+1 <b>", "day", "night", "icu"]
LAST_DAY = date(2024, 6, 30)
SETTINGS = {"input.metadata": ["unit"], "gate.enabled": False, "corpus.drop_copied": False}


def notes(count, days, says="", *, first=0, until=LAST_DAY, **columns):
    """Ordinary notes of as many patients, spread over so many days."""
    chance = random.Random(first)
    return [
        {
            "note_id": f"n{n}",
            "patient_id": f"p{n}",
            "date": str(until - timedelta(chance.randrange(days))),
            "unit": chance.choice(UNITS),
            "text": f"Has {' and '.join(chance.sample(COMPLAINTS, 2))}. {says} "
            + " ".join(chance.choices(FILLER, k=6)),
        }
        | columns
        for n in range(first, first + count)
    ]


USUAL = notes(1200, 300)
CLUSTER = notes(9, 20, "Has pancreatitis and jaundice.", first=5000, unit="icu")


@pytest.fixture
def signals_of(night):
    return lambda rows, own=None, **how: night(rows, SETTINGS | (own or {}), **how)


def new(run):
    return run.signals.filter("new").select("kind", "label", "value", "patients").rows()


def test_a_cluster_is_one_signal_that_is_new_once_and_leads_to_its_notes(
    signals_of, cli, inbox, tmp_path
):
    told = {"notify.urls": [inbox.url]}
    assert signals_of(USUAL, told).signals.is_empty()
    assert "first look" in cli("brief").stdout

    denied = notes(9, 20, "No hepatitis. Mother had leukemia.", first=6000, unit="icu")
    one_patient = notes(9, 20, "Has meningitis.", first=7000, unit="icu", patient_id="same")
    rows = USUAL + CLUSTER + denied + one_patient
    run = signals_of(rows, told)
    ((kind, label, value, patients),) = new(run)
    assert (kind, value, patients) == ("association", "icu", 9)
    assert set(label.split(" or ")) == {"jaundice", "pancreatitis"}
    assert sorted(run.signals["phrases"][0]) == ["jaundice", "pancreatitis"]
    assert sorted(run.find(signal=1)["note_id"]) == [row["note_id"] for row in CLUSTER]
    assert "with unit icu: 9 patients" in cli("brief").stdout
    printed = json.loads(cli("notes", "--signal", 1, "--json").stdout)
    assert len(printed["notes"]) == printed["total"] == 9
    assert "pancreatitis" in [mention["phrase"] for mention in printed["notes"][0]["mentions"]]

    later = signals_of(rows + notes(20, 5, first=8000), told)
    assert new(later) == []
    assert later.signals["value"].to_list() == ["icu"]
    brief = cli("brief").stdout
    assert brief.index("Nothing is new") < brief.index("with unit icu")
    assert f"--run {run.run_id} --signal 1" in brief
    (listed,) = json.loads(cli("brief", "--json").stdout)["signals"]
    assert listed["run_id"] == run.run_id

    (message,) = inbox.messages
    assert "1 new signal" in message["message"]
    assert "pancreatitis" not in json.dumps(message).lower()


def test_a_held_back_night_does_not_use_up_the_news(signals_of):
    signals_of(USUAL)
    held_back = signals_of(USUAL[:700] + CLUSTER, {"gate.enabled": True})
    assert held_back.status == "held_back"
    assert "held back" in as_markdown(RunFolder(held_back.path)).splitlines()[0]
    assert len(new(held_back)) == len(new(signals_of(USUAL + CLUSTER))) == 1


@pytest.mark.parametrize(
    ("own", "kind"),
    [({"input.date": ""}, "association"), ({"input.metadata": []}, "rise")],
    ids=["no dates", "no metadata"],
)
def test_it_needs_only_dates_or_metadata(signals_of, own, kind):
    signals_of(USUAL, own)
    assert [row[0] for row in new(signals_of(USUAL + CLUSTER, own))] == [kind]


def test_a_season_is_no_news_in_its_third_year(signals_of):
    def winter(year):
        return notes(30, 25, "Has influenza.", first=year * 100, until=date(year, 6, 30))

    usual = notes(2400, 800)
    assert "influenza" in signals_of(usual + winter(2024)).signals["label"]
    assert signals_of(usual + winter(2022) + winter(2023) + winter(2024)).signals.is_empty()


def test_a_rise_is_new_again_400_days_after_it_was_last_found(signals_of):
    def outbreak(days_earlier):
        until = LAST_DAY - timedelta(days_earlier)
        rows = notes(1200, 300, until=until)
        rows += notes(12, 20, "Has pancreatitis.", first=5000, until=until)
        run = signals_of(rows, {"input.metadata": []})
        return run.signals["kind", "label", "new"].rows()

    assert outbreak(801) == [("rise", "pancreatitis", False)]
    assert outbreak(401) == [("rise", "pancreatitis", False)]
    assert outbreak(0) == [("rise", "pancreatitis", True)]


def test_a_topic_can_rise_unless_it_is_hidden(signals_of, tmp_path):
    words = ["ladder", "scaffold", "hammer", "roof", "plank", "cement"]
    chance = random.Random(0)
    building = [
        row | {"text": " ".join(chance.choices(words, k=30))} for row in notes(80, 25, first=5000)
    ]
    own = {"input.metadata": [], "tpm.seeds": {"building": words}}
    run = signals_of(USUAL + building, own)
    topic = run.topics.filter("seeded")["topic_id"].item()
    assert run.signals["kind", "label"].rows() == [("rise", f"topic {topic} (building)")]
    counted = run.find(topic=topic, since=run.signals["period"].item())
    assert set(run.find(signal=1)["note_id"]) == set(counted["note_id"])
    assert run.signals["patients"].item() == len(counted)

    hide_topic(Workspace(tmp_path / "workspace"), "tpm", topic)
    assert signals_of(USUAL + building + notes(5, 5, first=6000), own).signals.is_empty()


def test_a_narrow_value_is_not_explained_away_by_a_broad_one(signals_of):
    own = {"input.metadata": ["unit", "sex"]}
    usual = [row | {"sex": "FM"[n % 2]} for n, row in enumerate(USUAL)]
    usual += notes(50, 300, "Has cystitis.", first=3000, sex="F")
    assert signals_of(usual, own).signals["value"].to_list() == ["F"]
    cluster = notes(25, 20, "Has cystitis.", first=5000, unit="icu", sex="F")
    assert "icu" in [row[2] for row in new(signals_of(usual + cluster, own))]


def test_watched_terms_are_always_counted_but_never_under_the_threshold(signals_of):
    rare = notes(4, 20, "Has pancreatitis.", first=5000, unit="icu")
    fainted = notes(6, 20, "She fainted.", first=6000, unit=UNITS[4])
    run = signals_of(USUAL + rare + fainted, {"signals.watch": ["Pancreatitis", "syncope", "sofa"]})
    rows = run.signals.filter("watched")
    assert rows.filter(label="Pancreatitis")["patients", "notes", "expected"].rows() == [
        (None,) * 3
    ]
    assert "too few to count" in sentence(rows.filter(label="Pancreatitis").row(0, named=True))
    assert rows.filter(label="syncope", kind="association")["patients"].item() == 6
    assert any("'sofa' of signals.watch" in warning for warning in run.manifest["warnings"])
    assert "sofa" not in rows["label"]
    markdown = as_markdown(RunFolder(run.path))
    assert "is not counted" in markdown
    assert escape(UNITS[4]) in markdown
    assert "<b>" not in markdown


def test_a_watched_term_counts_what_find_finds_and_hides_no_other_signal(signals_of):
    vaccinated = notes(12, 20, "Given measles vaccine.", first=6000, unit="day")
    narrower = notes(8, 20, "Has myopericarditis.", first=7000, unit="west")
    dosed = notes(6, 20, "Given amoxicillin 500 mg.", first=8000)
    terms = ["measles", "pericarditis", "amoxicillin", "jaundice", "fainted"]
    fainted = notes(7, 20, "Has syncope.", first=9000)
    rows = USUAL + CLUSTER + vaccinated + narrower + dosed + fainted
    run = signals_of(rows, {"signals.watch": terms})
    counts = dict(run.signals.filter("watched", kind="rise")["label", "patients"].rows())
    assert [counts[term] for term in terms] == [None, 8, 6, 9, 7]
    assert [len(run.find(term=term)) for term in terms] == [0, 8, 6, 9, 7]
    assert run.signals.filter(value="icu")["label"].to_list() == ["jaundice", "pancreatitis"]


def test_a_word_of_the_users_stop_list_is_no_signal(signals_of, tmp_path):
    (tmp_path / "names.txt").write_text("jaundice")
    run = signals_of(USUAL + CLUSTER, {"clean.stopwords": ["english", str(tmp_path / "names.txt")]})
    assert run.signals["label"].to_list() == ["pancreatitis"]


def test_an_old_association_that_has_crept_up_is_no_news(signals_of):
    old = notes(4, 20, "Has pancreatitis.", first=5000, until=date(2023, 12, 1), unit="icu")
    one_more = notes(1, 1, "Has pancreatitis.", first=6000, unit="icu")
    usual = [row | {"unit": f"unit {n % 40}"} for n, row in enumerate(USUAL)]
    usual += notes(20, 300, first=7000, unit="icu")
    assert signals_of(usual + old).signals.is_empty()
    assert signals_of(usual + old + one_more).signals.is_empty()
    recent = notes(2, 1, "Has pancreatitis.", first=6100, unit="icu")
    assert [row[2] for row in new(signals_of(usual + old + one_more + recent))] == ["icu"]


def test_a_purge_forgets_what_only_deleted_notes_had(signals_of):
    signals_of(USUAL + CLUSTER)
    run = signals_of(USUAL, cold=True, purge=True)
    assert RunFolder(run.path).known_signals().is_empty()


@pytest.mark.parametrize(
    ("name", "broader", "holds"),
    [
        ("viral meningitis", "meningitis", True),
        ("glomerulonephritis", "nephritis", True),
        ("hypothyroidism", "thyroidism", False),
        ("pseudoaneurysm", "aneurysm", False),
        ("parainfluenza", "influenza", False),
    ],
)
def test_a_narrower_disorder_counts_for_the_broader(name, broader, holds):
    assert (broader in broader_names(name)) == holds


def test_find_keeps_the_notes_that_meet_every_condition(signals_of, cli):
    says = ["Has Guillain-Barré syndrome.", "Has GBS.", "No Guillain-Barre syndrome."]
    some = [notes(1, 1, text, first=5000 + n, unit="icu")[0] for n, text in enumerate(says)]
    rows = USUAL[:300] + some
    run = signals_of(rows)
    assert run.find(term="guillain-barre")["note_id"].to_list() == ["n5000", "n5001"]
    assert len(run.find(term="Bicycle")) == sum("bicycle" in row["text"] for row in rows)

    found = run.find(term="cough", metadata={"Unit": "ICU"}, since="2024-01-01", until=LAST_DAY)
    wanted = [r for r in rows if "cough" in r["text"] and r["unit"] == "icu" and r["date"] > "2024"]
    assert set(found["note_id"]) == {row["note_id"] for row in wanted} != set()
    assert found["date"].is_sorted(descending=True)

    heavy = run.note_topics.filter(pl.col("weight") >= 0.2, topic_id=1)
    assert run.find(topic=1)["weight"].to_list() == sorted(heavy["weight"], reverse=True)
    assert f"2 of {len(heavy)} notes" in cli("notes", "--topic", 1, "--rows", 2).stdout
    assert cli("notes", "--with", "unit=none").stdout == "No note matches.\n"
    assert "FIELD=VALUE" in cli("notes", "--with", "icu", status=2).stderr
    for given, message in [
        ({"metadata": {"uint": "icu"}}, "Did you mean 'unit'"),
        ({"signal": 3}, "no signal 3"),
        ({"topic": 99}, "no topic 99"),
        ({"since": "1/2/2024"}, "2025-01-31"),
        ({"since": "2024-02-01", "until": "2024-01-01"}, "Swap"),
        ({"term": "?"}, "needs a letter"),
    ]:
        with pytest.raises(clintopics.SettingsError, match=message):
            run.find(**given)


def test_notes_takes_several_terms_and_offers_common_values_for_an_unknown_one(signals_of, cli):
    rows = USUAL[:300] + notes(1, 1, first=5000, unit="hospice")
    signals_of(rows)
    both = {row["note_id"] for row in rows if "cough" in row["text"] and "rash" in row["text"]}
    printed = json.loads(cli("notes", "--term", "cough", "--term", "rash", "--json").stdout)
    assert {note["note_id"] for note in printed["notes"]} == both != set()

    hint = cli("notes", "--with", "Unit=NROTH").stderr
    assert "Did you mean 'north'?" in hint
    assert "icu" in hint
    assert "hospice" not in cli("notes", "--with", "unit=hospise").stderr
    assert cli("notes", "--with", "unit=hospice", "--until", "2000-01-01").stderr == ""


def test_the_hint_for_a_value_takes_labels_and_numbers(small_run):
    run = RunFolder(small_run.path)
    label = small_run.notes["meta_services"].explode().mode()[0]
    assert hint_for_value(run, "services", label) is None
    assert f"Did you mean {label!r}?" in hint_for_value(run, "services", label + "x")
    assert hint_for_value(run, "age", "200") == "No note has that value of age."


def test_find_takes_labels_and_numbers(small_run):
    notes = small_run.notes
    first = notes.filter(pl.col("meta_services").list.len() > 1).drop_nulls().row(0, named=True)
    labels, age = first["meta_services"], first["meta_age"]
    found = small_run.find(metadata={"services": labels, "age": age})
    assert first["note_id"] in found["note_id"]
    assert set(found["meta_age"]) == {age}
    assert all(set(labels) <= set(own) for own in found["meta_services"])


def test_the_common_notes_of_two_lists_are_their_intersection():
    generator = np.random.default_rng(0)
    lists = [np.flatnonzero(generator.random(60) < share) for share in (0, 0.05, 0.3, 0.5, 1)]
    for first in lists:
        for second in lists:
            found = common_notes(first.astype(np.int32), second)
            assert found.tolist() == sorted({*first} & {*second})
