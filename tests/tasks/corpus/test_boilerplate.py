import random

import pytest

from clintopics.tasks.corpus import boilerplate

TEMPLATE = "Forwarded by the regional office under licence number {} for central filing."
FINDING = "On the next morning there was injection site swelling and nothing else."
HISTORY = (
    "Fell from a ladder while painting the garage and broke two ribs, treated with 5 mg morphine."
)


def prose(seed, words=30):
    chance = random.Random(seed)
    return " ".join("".join(chance.choices("bcdfg", k=4)) for _ in range(words)) + "."


@pytest.fixture
def corpus(stages, write_csv):
    def corpus(rows, **settings):
        overrides = {f"corpus.{key}": value for key, value in settings.items()}
        overrides |= {"input.paths": write_csv(rows), "corpus.min_patients": 1}
        run = stages(overrides | {"shard_characters": 2000, "input.split": "split"}, until="corpus")
        words = dict(run.scan("corpus").select("note_id", "words").collect().rows())
        return run, words

    return corpus


def shared_rows(split="train"):
    return [
        {
            "id": n,
            "split": split,
            "text": f"{prose(n)} {TEMPLATE.format(n)} {FINDING} Kindly retain this copy.",
        }
        for n in range(25)
    ]


def test_templates_leave_the_corpus_but_a_common_finding_stays(corpus, monkeypatch):
    monkeypatch.setattr(boilerplate, "_ROWS_AT_ONCE", 100)
    rows = shared_rows()
    run, words = corpus([row | {"text": f"{prose(row['id'] + 99)} {row['text']}"} for row in rows])
    assert words["3"][60:] == ["inject", "site", "swell"]
    (passage,) = run.scan("boilerplate").filter(note_id="3").collect().rows(named=True)
    assert (passage["kind"], passage["text"]) == (
        "template",
        rows[3]["text"][len(prose(3)) + 1 : -1],
    )
    assert run.draft_manifest().counts["template_words"] == 25 * 28
    assert run.scan("mentions").collect()["phrase"].to_list() == ["injection site swelling"] * 25


@pytest.mark.parametrize("settings", [{"drop_templates": False}, {"template_patients": 26}])
def test_settings_keep_templates(corpus, settings):
    assert "licenc" in corpus(shared_rows(), **settings)[1]["3"]


def test_templates_are_learnt_from_the_training_split_only(corpus):
    rows = [*shared_rows("test"), {"id": "a", "split": "train", "text": "other"}]
    assert corpus(rows)[0].draft_manifest().counts["template_words"] == 0


def test_notes_that_are_mostly_template_keep_it_and_say_so(corpus):
    rows = [{"id": n, "split": "train", "text": f"{prose(n, 2)} {TEMPLATE}"} for n in range(25)]
    run, words = corpus(rows)
    assert "licenc" in words["3"]
    assert "so they were kept" in run.draft_manifest().warnings[0]


def visits():
    notes = [
        ("later", "p", "2024-02-01", f"{HISTORY} Now walking."),
        ("first", "p", "2024-01-01", HISTORY),
        ("other", "q", "2024-03-01", f"{HISTORY} Now driving."),
        ("cut", "p", "2024-04-01", HISTORY.removeprefix("Fell ")),
    ]
    keys = ("id", "patient_id", "date", "text")
    return [dict(zip(keys, note, strict=True), split="train") for note in notes]


def test_text_copied_forward_counts_once_for_its_patient(corpus, monkeypatch):
    monkeypatch.setattr(boilerplate, "_ROWS_AT_ONCE", 5)
    run, words = corpus(visits())
    assert words["later"] == ["walk"]
    assert all("ladder" in words[note] for note in ("first", "other", "cut"))
    assert run.scan("boilerplate").select("note_id", "kind").collect().rows() == [
        ("later", "copied")
    ]
    assert "morphine 5 mg" in run.scan("mentions").filter(note_id="later").collect()["phrase"]
    assert "ladder" in corpus(visits(), drop_copied=False)[1]["later"]


def test_common_words_outside_mentions_are_suggested_as_stop_words(corpus):
    rows = [{"id": n, "split": "train", "text": f"Faxed {prose(n, 3)} fever"} for n in range(100)]
    assert corpus(rows)[0].draft_manifest().suggested_stopwords == ["faxed"]
