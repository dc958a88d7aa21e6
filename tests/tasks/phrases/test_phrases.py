"""Which mentions are found, and how their phrases are worded."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clintopics.schemas.tables import BLANK, GROUPS
from clintopics.tasks.phrases.lexicon import load_lexicon
from clintopics.tasks.phrases.rules import read_rules
from clintopics.tasks.phrases.terms import NO_CONCEPT, term_key, term_keys
from clintopics.tasks.text.placeholders import Placeholders


@pytest.mark.parametrize(
    ("phrase", "spellings"),
    [
        (
            "shortness of breath",
            ["SOB", "sob", "short of breath", "Shortness of\nbreath", "dyspnoea"],
        ),
        ("myocardial infarction", ["heart attack", "MI", "Myocardial Infarctions"]),
        (
            "type 2 diabetes",
            ["type 2 diabetes", "Type II diabetes mellitus", "T2DM", "type-2 diabetes"],
        ),
        ("vitamin b12", ["vitamin B12", "vitamin B-12", "Vitamin B 12"]),
        ("chest x-ray", ["chest X-ray", "chest x rays", "CXR"]),
        ("urinary tract infection", ["UTIs", "urinary-tract infections"]),
        ("ischemic edema", ["ischaemic oedema"]),
        ("crohn disease", ["Crohn's disease", "CROHN’S DISEASE"]),
        (
            "ciprofloxacin 500 mg",
            [
                "Cipro 500mg",
                "CIPRO 500 MG",
                "500 mg of Cipro",
                "ciprofloxacin 500.0 milligrams",
                "Cipro500mg",
            ],
        ),
        ("metoprolol 12.5 mg", ["metoprolol 12.5 mg", "Toprol XL 12.5mg"]),
        ("metformin 1000 mg", ["metformin 1,000 mg"]),
        ("right fourth toe", ["right fourth toe", "R 4th toe", "right fourth toes"]),
        ("left internal mammary artery", ["left internal mammary artery", "LIMA"]),
        ("chronic urinary tract infection", ["chronic UTI"]),
        ("cellulitis of right foot", ["cellulitis of the right foot"]),
        ("left chest pain", ["left-sided chest pain"]),
        ("right zygomaticoplasty", ["right zygomaticoplasty"]),
        ("injection site swelling", ["injection site swelling", "inj site swelling"]),
        ("flu-like symptoms", ["flu-like illness", "influenza like symptoms"]),
        ("angioedema", ["angioedema", "angiooedema"]),
        ("nonproductive cough", ["non-productive cough", "nonproductive cough"]),
        ("docusate 100 mg", ["Docusate Sodium 100 mg", "docusate, 100 mg", "docusate: 100mg"]),
        ("covid-19", ["COVID-19", "Covid"]),
        ("joint", ["joint", "joints"]),
        ("mediastinal abnormality", ["mediastinal abnormalities"]),
    ],
)
def test_spellings_become_one_phrase(phrases, phrase, spellings):
    for spelling in spellings:
        assert phrases(f"Seen for {spelling}.") == [phrase], spelling


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 g vancomycin 2 g cefepime", ["vancomycin 1 g", "cefepime 2 g"]),
        ("aspirin 81 mg warfarin 5 mg", ["aspirin 81 mg", "warfarin 5 mg"]),
        ("aspirin, 500 mg of Cipro", ["aspirin", "ciprofloxacin 500 mg"]),
        ("50 mg Benadryl, 5 mg of something", ["diphenhydramine 50 mg"]),
        ("heparin potassium chloride 20 mEq", ["heparin", "potassium chloride 20 meq"]),
        ("on 4 L nasal cannula", ["nasal cannula"]),
        ("B/L edema", ["edema"]),
        ("on 10/2/03 L arm", ["left arm"]),
        ("gout status post biopsy", ["gout", "biopsy"]),
    ],
)
def test_a_dose_or_side_goes_to_its_own_concept(phrases, text, expected):
    assert phrases(text) == expected


def test_a_full_stop_is_no_part_of_a_mention(mentions):
    assert mentions("Has hepatitis C. Well.")[0]["text"] == "hepatitis C"


def test_the_committed_lexicon_has_the_keys_that_notes_get():
    """It fails if keys are made differently, and scripts/build_lexicon.py was not run again."""
    terms = load_lexicon(()).terms
    names = {concept.name for concept in terms.values() if concept is not NO_CONCEPT}
    assert len(names) > 50_000
    unlisted = {term_key(name) for name in names} - terms.keys()
    unlisted -= term_keys(read_rules("ordinary")["terms"])
    # These were keyed with their capitals, in which "SSRIs" is a plural.
    assert unlisted == {"ssris and nris", "nris and ssris", "mnss blood group system"}


def test_a_mention_has_its_concept_inside_its_phrase(mentions):
    text = "Takes Lasix 40 mg daily"
    (mention,) = mentions(text)
    assert (mention["text"], mention["group"], mention["concept_id"]) == (
        "Lasix 40 mg",
        "drug",
        "MESH:D005665",
    )
    assert text[mention["concept_start"] : mention["concept_end"]] == "Lasix"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[**3-4**] crushing chest pain seen by [**Name 12**]", ["chest pain"]),
        ("cardiac ___ enlargement", ["enlargement"]),
        ("chest [**Name**] pain", ["chest", "pain"]),
        ("aspirin ___ 81 mg", ["aspirin"]),
        ("Rash on the chest. Pain today.", ["chest rash", "pain"]),
        ("- chest\n- pain", ["chest", "pain"]),
        ("Meds:\naspirin\n2 g sodium", ["aspirin", "sodium 2 g"]),
        ("rash on chest\nPain: severe", ["chest rash", "pain"]),
        ("PHYSICAL EXAMINATION:,chest,pain", ["chest", "pain"]),
        ("potassium 4.1 mEq/L", ["potassium"]),
    ],
)
def test_no_phrase_crosses_a_boundary(phrases, text, expected):
    assert phrases(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "all of us, or as Ms Lee said",
        "ALL IS WELL OR AS GOOD AS IT GETS, PT TOLD US",
        "PT seen by MS Jones",
        "We will perform the plan today, and lead with an advantage.",
        "Her diploma program",
        "NECK: , Supple. Lungs: clear.",
        "blister-like, at the subglottic level",
    ],
)
def test_ordinary_words_are_no_mentions(phrases, text):
    assert phrases(text) == []


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("History of MS", "multiple sclerosis"),
        ("MS of the valve", "mitral stenosis"),
        ("PT/INR were drawn", "prothrombin time"),
        ("PT and OT to see", "physical therapy"),
        ("ASA 81 mg daily", "aspirin 81 mg"),
        ("TAKEN TO THE OR", "operating room"),
        ("RELAPSED ALL", "acute lymphoblastic leukemia"),
    ],
)
def test_an_ambiguous_abbreviation_is_read_by_its_company(phrases, text, phrase):
    assert phrase in phrases(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(AF) noted.", []),
        ("atrial fibrillation (AF) at first. AF recurred", ["atrial fibrillation"] * 3),
        ("mitral insufficiency (MI). MI is worse", ["mitral regurgitation"] * 3),
        ("computer aided design (CAD). CAD was used", []),
    ],
)
def test_the_notes_own_definitions_win(phrases, text, expected):
    assert phrases(text) == expected


@pytest.mark.parametrize(
    "filler",
    [
        pytest.param("Cough is better. " * 65_000, id="over spaCy's limit", marks=pytest.mark.slow),
        pytest.param("x" * 50_000, id="one word"),
        pytest.param("()!" * 17_000, id="only punctuation"),
    ],
)
def test_huge_notes_keep_their_offsets(mentions, filler):
    text = f"{filler} Has chest pain"
    last = mentions(text)[-1]
    assert last["start"] == text.index("chest pain")
    assert last["end"] == len(text)


def test_a_long_run_without_spaces_loses_no_mention(phrases):
    assert phrases("fever,cough," * 4200) == ["fever", "cough"] * 4200


PIECES = [
    "chest",
    "pain",
    "no",
    "left",
    "Cipro",
    "500",
    "mg",
    "of",
    "(",
    "AF",
    ")",
    "atrial fibrillation",
    "PLAN",
    "influenza",
    "vaccine",
    "mild",
    "___",
    "[**a**]",
    "'s",
    "İ",
    "💊",
]
SEPARATORS = [" ", " ", " ", "", "-", "\n", "\r\n", ". ", ",", ":", "/", "\xa0", "\t"]
fragments = st.tuples(st.sampled_from(PIECES) | st.text(max_size=3), st.sampled_from(SEPARATORS))


@pytest.mark.slow
@settings(max_examples=500)
@given(st.lists(fragments.map("".join), max_size=25).map("".join))
def test_offsets_always_point_at_the_mentions_text(mentions, text):
    blanked = Placeholders().blank(text)
    previous_end = 0
    for mention in mentions(text):
        start = mention["start"]
        end = mention["end"]
        assert previous_end <= start <= mention["concept_start"] < mention["concept_end"] <= end
        assert text[start:end] == mention["text"] == mention["text"].strip()
        assert BLANK not in blanked[start:end]
        assert mention["group"] in GROUPS
        previous_end = end
