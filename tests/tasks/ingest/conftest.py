import pytest

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.reading import Note, Reading


@pytest.fixture
def read(tmp_path):
    """Reads the content as a file; returns the reading, its notes and its rejections."""

    def read(content, name="notes.csv", **settings):
        if content is not None:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        reading = Reading(InputSettings(paths=[str(tmp_path / name)], **settings))
        outcomes = list(reading)
        notes = [outcome for outcome in outcomes if isinstance(outcome, Note)]
        return reading, notes, [(r.record, r.reason) for r in outcomes if not isinstance(r, Note)]

    return read
