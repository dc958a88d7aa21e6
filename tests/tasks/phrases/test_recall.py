"""Misspellings, senses, stages, plain words, the tagger and codes."""

import runpy
from pathlib import Path

import polars as pl
import pytest
import torch

from clintopics.schemas.settings import CleanSettings
from clintopics.tasks.phrases import tagger
from clintopics.tasks.phrases.tagger import WEIGHTS
from clintopics.tasks.text.words import WordFinder


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pnuemonia and hypertention", ["pneumonia", "hypertension"]),
        ("The vaccinee is aseptic about it", []),
        ("Gullian Barre, or GBS", ["guillain-barre syndrome"] * 2),
        ("GBS negative in labor", ["group b streptococcus"]),
        ("CKD stage IV. Grade 2 nausea", ["stage 4 chronic kidney disease", "grade 2 nausea"]),
        ("Hip and knee pain", ["hip pain", "knee pain"]),
        ("Sore left arm; slight pain in her left arm", ["left arm pain"] * 2),
        ("Trouble chewing, poor coordination", ["difficulty chewing", "decreased coordination"]),
        ("Received varicella and MMR", ["varicella vaccine", "mmr vaccine"]),
        ("Varicella two weeks after MMR", ["chickenpox", "mmr vaccine"]),
        ("After the flu vaccine, shingles developed", ["influenza vaccine", "shingles"]),
        ("Had shingles\nInjection site", ["shingles", "injection site"]),
        ("Given hepatitis B, we wait", ["hepatitis b"]),
        ("Received COVID-19 diagnosis", ["covid-19"]),
        ("influenza ___ vaccine", ["influenza", "vaccine"]),
        ("Urine grew GBS", ["urine", "group b streptococcus"]),
        ("Nausea grade 1 vomiting grade 2", ["grade 1 nausea", "grade 2 vomiting"]),
        ("HTN stage 3 CKD", ["hypertension", "stage 3 chronic kidney disease"]),
        ("Arm was swollen. Erythematous rash", ["arm", "swelling", "erythematous rash"]),
        ("She began to sob", []),
        ("We met Dr. Foley face to face", []),
        ("Liver mets", ["liver metastasis"]),
    ],
)
def test_wording(phrases, text, expected):
    assert phrases(text) == expected


def test_the_tagger_fills_gaps_and_leaves_headings_names_and_generic_words(
    mention_finder, mentions
):
    text = "Started on Keflex and Tobradex."
    assert [(one["text"], one["group"]) for one in mentions(text)][-1] == ("Tobradex", "drug")
    assert "Tobradex" not in [one["text"] for one in mention_finder(tagger=False)(text)]
    text = "Hospital Stay: the patient's symptoms and treatment were reviewed with Ann Zyxwell."
    assert mentions(text) == []
    assert WEIGHTS.stat().st_size < 5_000_000


@pytest.mark.parametrize(
    ("text", "icd10", "cui"),
    [
        ("HTN", "I10", "C0020538"),
        ("fever", "R50.9", "C0015967"),
        ("Guillain-Barre", "G61.0", "C0018378"),
        ("labile malignant gout", None, None),
        ("aspirin", None, None),
    ],
)
def test_a_code_stands_for_exactly_the_phrase(mentions, text, icd10, cui):
    assert (mentions(text)[-1]["icd10"], mentions(text)[-1]["cui"]) == (icd10, cui)


def test_a_code_says_no_more_than_the_phrase(mentions):
    found = mentions("Lung cancer. Left lung cancer. Left knee pain. UTI. She fell.")
    assert [one["icd10"] for one in found] == ["C34.90", "C34.9", "M25.562", "N39.0", None]


def test_the_tagger_computes_what_was_trained(monkeypatch):
    script = runpy.run_path(Path(__file__).parents[3] / "scripts/train_tagger.py")
    torch.manual_seed(0)
    network = script["Network"]().eval()
    weights = {name: array.astype("float32") for name, array in network.arrays().items()}
    monkeypatch.setattr(tagger, "_load_weights", lambda: weights)
    tokens = ["Started", "on", "Tobradex", "for", "a", "stye", "."]
    rows = torch.tensor([[tagger.features(token) for token in tokens]])
    expected = network(rows)[0].softmax(dim=1).detach().numpy()
    assert tagger.Tagger(None, "")._probabilities(tokens) == pytest.approx(expected, abs=1e-4)


def test_myopericarditis_has_an_id(mentions):
    assert mentions("Myopericarditis")[0]["concept_id"]


def test_a_date_is_no_word():
    words = WordFinder(CleanSettings()).find("15Mar04 OCT02 b12")
    assert [word.word for word in words if not word.stop] == ["b12"]


def test_a_hypothetical_mention_is_not_modelled(stages, write_csv):
    rows = [{"text": f"Wheezing on day {n}. Return if jaundice."} for n in range(40)]
    settings = {"input.paths": write_csv(rows), "corpus.drop_templates": False}
    labels = stages(settings, until="corpus").scan("vocabulary").collect()["label"]
    assert ("wheezing" in labels, "jaundice" in labels) == (True, False)


@pytest.mark.slow
def test_guillain_barre_syndrome_is_found_where_vaers_names_it(stages, real_data, phrases):
    notes = stages({"input.paths": real_data / "vaers"}, until="ingest").scan("notes").collect()
    names_it = pl.col("text").str.contains(r"(?i)\bgu?[ia]+l+\w+[ -]+barr|\bGBS\b")
    texts = notes.filter(names_it)["text"]
    found = [any("guillain-barre" in phrase for phrase in phrases(text)) for text in texts]
    assert len(found) > 100
    assert sum(found) > 0.97 * len(found)


def test_ich_is_no_bleed_where_it_names_the_regulators_criteria(phrases):
    assert "intracranial hemorrhage" not in phrases("It does not meet ICH serious criteria.")
    assert "intracranial hemorrhage" in phrases("CT showed ICH.")
