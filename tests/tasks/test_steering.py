"""Seeded, hidden and merged topics, their labels, and what the audit makes of stop words."""

import json
import random
import re

import polars as pl
import pytest

import clintopics
from clintopics import InputError
from clintopics.tasks.config.loading import load_settings

pytestmark = pytest.mark.slow

THEMES = [
    "Has asthma and wheezing. Has asthma again. Albuterol helps the lungs.",
    "Left knee pain since {word}. Right knee pain too, with gout.",
    "Called the office, left voicemail, faxed paperwork, awaiting callback.",
]
SEEDED = {"tpm.seeds": {"Fainting, etc.": ["fainted", "zorbitis"]}}


def notes(count):
    chance = random.Random(0)
    words = [f"{start}{end}" for start in ("tar", "mul", "pex") for end in ("ton", "ley", "wick")]
    rows = []
    for number in range(count):
        sex = chance.choice(["F", "M"])
        text = THEMES[number % 3].format(word=chance.choice(words))
        text += f" {'She' if sex == 'F' else 'He'} visited {chance.choice(words)} {number}."
        text += " Then fainted." if chance.random() < 0.1 else ""
        care = [["lung"], ["knee"], ["desk"]][number % 3] + ["common"] * (chance.random() < 0.5)
        rows.append({"id": f"n{number}", "text": text, "sex": sex, "care": ";".join(care)})
    return rows


@pytest.fixture
def steer(night):
    def steer(count, overrides=None, **how):
        given = {"input.metadata": ["sex", "care"], "input.kinds": {"care": "multi-label"}}
        given |= {"tpm.topics": 4, "tpm.iterations": 40, "gate.enabled": False}
        return night(notes(count), given | (overrides or {}), **how)

    return steer


def topic_of(run, word):
    (topic,) = run.topics.filter(pl.col("label").str.contains(word)).to_dicts()
    return topic


def report_topics(run):
    page = (run.path / "report.html").read_text()
    data = json.loads(re.search(r'application/json"[^>]*>(.*?)</script>', page, re.DOTALL)[1])
    return data["models"][0]["topics"]


def test_labels_name_the_condition_and_style_comes_last(steer):
    run = steer(600, {"tpm.topics": 3})
    assert topic_of(run, "asthma")["label"].startswith("asthma")
    assert "knee pain" in topic_of(run, "gout")["label"].split(", ")
    (style,) = run.topics.filter("style").to_dicts()
    assert re.search("office|voicemail|paperwork|callback|faxed|called|awaiting", style["label"])
    assert [topic["style"] for topic in report_topics(run)] == [False, False, True]


def test_a_seeded_topic_keeps_its_id_and_name_through_warm_and_cold_nights(steer):
    runs = [steer(500, SEEDED), steer(520, SEEDED), steer(540, SEEDED, cold=True)]
    assert runs[1].manifest["models"]["tpm"]["start"] == "warm"
    assert "'zorbitis'" in " ".join(runs[0].manifest["warnings"])
    seeded = [run.topics.filter("seeded").row(0, named=True) for run in runs]
    assert len({topic["topic_id"] for topic in seeded}) == 1
    assert {topic["name"] for topic in seeded} == {"Fainting, etc."}
    assert all(topic["label"].startswith("syncope") for topic in seeded)
    assert not steer(540).topics["seeded"].any()


def test_seeds_are_a_table_in_a_file_or_one_assignment(tmp_path):
    (tmp_path / "c.toml").write_text('[tpm.seeds]\n"St. Vitus" = ["chorea"]\n')
    settings = load_settings(tmp_path / "c.toml", {"tpm.seeds.Fits": ["seizure"]})
    assert settings.tpm.seeds["Fits"] == ["seizure"]
    assert load_settings(tmp_path / "c.toml", {}).tpm.seeds == {"St. Vitus": ["chorea"]}


@pytest.mark.parametrize("seeds", [["syncope"], {"Syncope": "syncope"}, {"Syncope": []}])
def test_seeds_of_another_shape_are_refused_with_an_example(seeds):
    with pytest.raises(clintopics.SettingsError, match=r'= \["syncope", '):
        load_settings(None, {"tpm.seeds": seeds})


def test_a_seed_without_a_phrase_is_named_and_keeps_no_night_cold(steer):
    seeds = {"tpm.seeds": {"Pain": ["pain"], "Knee": ["knee pain"], "Fax": ["faxed paperwork"]}}
    first, second = steer(500, seeds), steer(520, seeds)
    warnings = " ".join(first.manifest["warnings"])
    assert "'Pain' is not made" in warnings
    assert "'Fax' is left out, as its words are one phrase" in warnings
    assert first.topics.filter("seeded")["name"].to_list() == ["Knee"]
    assert second.manifest["models"]["tpm"]["start"] == "warm"


def test_choices_reach_a_run_that_is_promoted_later_and_their_end_is_told(steer, cli, tmp_path):
    def command(*arguments, status=0):
        return cli(*arguments, "--workspace", tmp_path / "workspace", status=status)

    first, _ = steer(500), steer(520)
    a, b, c, d = first.topics["topic_id"]
    command("topics", "--topic", a, "--merge-into", b)
    command("topics", "--topic", b, "--hide")
    assert "is hidden" in command("topics", "--topic", c, "--merge-into", a, status=2).stderr

    command("promote", first.run_id)
    assert {topic["id"] for topic in report_topics(first)} == {c, d}
    assert set(clintopics.load(first.path).topics.filter("hidden")["topic_id"]) == {a, b}

    other = steer(540, {"nightly.same_topic": 1.0, "tpm.topics": 2})
    assert f"topic {b}, which was hidden and merged, has" in " ".join(other.manifest["warnings"])


def test_too_many_seeds_are_refused(steer):
    with pytest.raises(InputError, match=r"Set tpm\.topics higher"):
        steer(100, {"tpm.topics": 2, "tpm.seeds": {"a": ["gout"], "b": ["asthma"]}})


def test_hiding_and_merging_last_and_leave_note_topics_alone(steer, cli, tmp_path):
    def topics(*arguments, status=0):
        return cli("topics", "--workspace", tmp_path / "workspace", *arguments, status=status)

    run = steer(500)
    shares = run.note_topics
    a, b, c, d = run.topics["topic_id"]
    topics("--topic", a, "--merge-into", b)
    topics("--topic", b, "--merge-into", c)
    topics("--topic", d, "--hide", "--name", "Paperwork")
    assert f"hidden: {d}" in topics().stdout
    for later in (clintopics.load(tmp_path / "workspace"), steer(520)):
        rows = later.topics.sort("topic_id")
        assert rows["merged_into"].to_list() == [c, c, None, None]
        assert rows["hidden"].to_list() == [False, False, False, True]
        (shown,) = report_topics(later)
        assert (shown["id"], sorted(shown["merged"])) == (c, [a, b])
        assert shown["share"] == round(100 * (1 - rows["prevalence"][3]), 1)
    assert clintopics.load(run.path).note_topics.equals(shares)

    topics("--topic", d, "--show")
    topics("--topic", a, "--show")
    shown = report_topics(clintopics.load(tmp_path / "workspace"))
    assert {topic["id"]: topic["name"] for topic in shown} == {a: None, c: None, d: "Paperwork"}
    assert steer(520).status == "unchanged"  # so the new report does not count as damage
    assert "into itself" in topics("--topic", c, "--merge-into", b, status=2).stderr


def test_the_audit_sees_pronouns_and_labels_and_metadata_terms_have_support(steer):
    run = steer(2400, {"models": ["metrnn"], "metrnn.epochs": 3})
    new = pl.DataFrame(notes(2412)[2400:])
    flipped = new.with_columns(pl.col("sex").replace({"F": "M", "M": "F"}))
    assert run.score(flipped, audit="sex").audit["implausible"].all()
    assert not run.score(new, audit="sex").audit["implausible"].any()

    wrong = run.score(new.head(1).with_columns(care=pl.lit("knee")), audit="care").audit
    assert (wrong["recorded"][0], wrong["implausible"][0]) == ("knee", True)
    assert "lung" in wrong["alternative"][0]
    assert "knee" not in wrong["alternative"][0]

    of_lungs = run.metadata_terms.filter(field="care", value="lung")
    training = run.corpus.filter(pl.col("words").list.contains("asthma"), split="train")
    assert of_lungs.filter(term="asthma")["notes"].item() == len(training)
    assert "gout" not in of_lungs["term"]
