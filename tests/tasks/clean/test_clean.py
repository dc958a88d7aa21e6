import pytest

from clintopics import SettingsError
from clintopics.schemas.settings import CleanSettings
from clintopics.tasks.text.placeholders import Placeholders
from clintopics.tasks.text.words import WordFinder


def kept(text, **settings):
    words = WordFinder(CleanSettings(**settings)).find(text)
    return [word.word for word in words if not word.stop]


@pytest.mark.parametrize(
    "placeholder",
    [
        "[**3-4**]",
        "[**Name 12**]",
        "___",
        "<PERSON>",
        "[REDACTED]",
        "**NAME[AAA]",
        "MM/DD/YYYY",
        "XXXX",
    ],
)
def test_a_placeholder_is_blanked_in_place(placeholder):
    text = f"{placeholder} chest pain seen by {placeholder}"
    blanked = Placeholders().blank(text)
    assert len(blanked) == len(text)
    assert blanked.split() == ["chest", "pain", "seen", "by"]


@pytest.mark.parametrize("text", ["**URGENT** call", "BP <120 and HR >60", "[see above]", "47,XXY"])
def test_ordinary_marks_are_no_placeholders(text):
    assert Placeholders().blank(text) == text


def test_the_user_can_add_placeholders():
    assert Placeholders([r"@@\w+"]).blank("@@Smith coughs").split() == ["coughs"]


def test_stop_words_and_numbers_are_flagged_and_the_rest_stemmed():
    text = "The patient's work-up WORKUP showed 3 fractures; Crohn’s, B12"
    assert kept(text) == ["workup", "workup", "fractur", "crohn", "b12"]
    assert kept("The patient fractures", stem=False, stopwords=["english"]) == [
        "patient",
        "fractures",
    ]


def test_a_stop_list_can_be_a_file(tmp_path):
    (tmp_path / "own.txt").write_text("# ours\nCoughing\n")
    assert kept("the cough ours", stopwords=[str(tmp_path / "own.txt")]) == ["the", "our"]
    with pytest.raises(SettingsError, match="Cannot read the stop list"):
        kept("", stopwords=["spanish"])
