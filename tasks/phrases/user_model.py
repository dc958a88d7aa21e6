"""Loads the user's scispaCy or spaCy pipeline, and turns its entities into matches."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

import spacy
from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.tables import BLANK
from clintopics.tasks.phrases.concepts import Concept
from clintopics.tasks.phrases.keys import american
from clintopics.tasks.phrases.model_folder import model_folder
from clintopics.tasks.phrases.note import Match, Note, note_of
from clintopics.tasks.phrases.user_lexicons import group_of

_PIECE = 50_000  # characters; a trained pipeline's memory grows with its input


@Language.factory("clintopics_entities", default_config={"model": ""})
class EntityFinder:
    def __init__(self, nlp: Language, name: str, model: str) -> None:
        self.pipeline = load_pipeline(model)

    def __call__(self, doc: Doc) -> Doc:
        note = note_of(doc)
        firsts = [start for start, _ in note.segments]
        for offset, piece in _pieces(note):
            for entity in self.pipeline(piece).ents:
                start = bisect_right(note.ends, offset + entity.start_char)
                end = bisect_left(note.starts, offset + entity.end_char)
                segment = bisect_right(firsts, start) - 1
                inside = segment >= 0 and start < end <= note.segments[segment][1]
                if inside and BLANK not in entity.text and any(note.keys[start:end]):
                    written = note.text[note.starts[start] : note.ends[end - 1]]
                    name = american(" ".join(written.lower().split()))
                    group = group_of([entity.label_]) or "other"
                    note.entities.append(Match(start, end, Concept(name, None, group)))
        return doc


def load_pipeline(model: str) -> Language:
    folder = model_folder(model)
    try:
        config = spacy.util.load_config(folder / "config.cfg")
        _mend(config)
        meta = spacy.util.get_model_meta(folder)
        return spacy.util.load_model_from_config(config, meta=meta).from_disk(folder)
    except (OSError, ValueError, ImportError) as error:
        raise SettingsError(
            f"spaCy {spacy.about.__version__} cannot load phrases.model from {folder}: "
            f"{str(error).strip().splitlines()[0]}"
        ) from None


def _mend(config: dict[str, Any]) -> None:
    """scispaCy 0.5.4 wrote a boolean as a string, which spaCy 3.8 rejects."""
    for key, value in config.items():
        if isinstance(value, dict):
            _mend(value)
        elif key == "include_static_vectors" and isinstance(value, str):
            config[key] = value.lower() == "true"


def _pieces(note: Note) -> Iterator[tuple[int, str]]:
    start = 0
    while start < len(note.text):
        end = start + _PIECE
        if end < len(note.text):
            cuts = (note.text.rfind(mark, start, end) + 1 for mark in (". ", "\n", " "))
            end = next((cut for cut in cuts if cut > start + _PIECE // 2), end)
        yield start, note.text[start:end]
        start = end
