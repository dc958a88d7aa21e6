import pytest

from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.phrases.extractor import Extractor
from clintopics.tasks.text.placeholders import Placeholders


@pytest.fixture(scope="session")
def mention_finder():
    """Takes settings of `phrases`, and returns a function from a text to its mentions."""

    def build(**settings):
        extractor = Extractor(PhrasesSettings(**settings))
        placeholders = Placeholders()
        return lambda text: extractor.extract(text, placeholders.blank(text)).mentions

    return build


@pytest.fixture(scope="session")
def mentions(mention_finder):
    """A function from a text to its mentions, under the default settings."""
    return mention_finder()


@pytest.fixture(scope="session")
def phrases(mentions):
    """A function from a text to its mentions' phrases, under the default settings."""
    return lambda text: [mention["phrase"] for mention in mentions(text)]
