import pytest

from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.phrases.extractor import Extractor
from clintopics.tasks.text.placeholders import Placeholders


def finder(**settings):
    extractor, placeholders = Extractor(PhrasesSettings(**settings)), Placeholders()
    return lambda text: extractor.extract(text, placeholders.blank(text)).mentions


@pytest.fixture(scope="session")
def mentions():
    return finder()


@pytest.fixture(scope="session")
def phrases(mentions):
    return lambda text: [mention["phrase"] for mention in mentions(text)]


@pytest.fixture
def with_settings():
    return finder
