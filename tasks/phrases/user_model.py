"""Runs the user's own scispaCy or spaCy pipeline, and turns its entities into matches."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

import spacy
from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.errors import SettingsError
from clintopics.tasks.phrases.entities import as_entity
from clintopics.tasks.phrases.model_folder import model_folder
from clintopics.tasks.phrases.note import note_of
from clintopics.tasks.phrases.terms import group_of

_NOT_MEDICAL = ("PERSON", "PER", "ORG", "GPE", "LOC", "DATE", "TIME", "CARDINAL", "ORDINAL")
_LONGEST_PIECE = 50_000  # characters; a trained pipeline's memory grows with its input


class EntityFinder:
    """The step that fills `Note.entities`. `model` is the value of `phrases.model`."""

    FACTORY = "clintopics_entities"

    def __init__(self, nlp: Language, name: str, model: str) -> None:
        self._pipeline = _load_pipeline(model)

    def __call__(self, doc: Doc) -> Doc:
        """Keeps each entity that is a medical phrase."""
        note = note_of(doc)
        for offset, piece in _cut_into_pieces(note.text):
            for entity in self._pipeline(piece).ents:
                # The pipeline has its own tokenizer. Take all our tokens that the entity touches.
                start = bisect_right(note.end_offsets, offset + entity.start_char)
                end = bisect_left(note.start_offsets, offset + entity.end_char)
                match = as_entity(note, start, end, group_of([entity.label_]) or "other")
                if match and entity.label_.upper() not in _NOT_MEDICAL:
                    note.entities.append(match)
        return doc


Language.factory(EntityFinder.FACTORY, func=EntityFinder)


def _load_pipeline(model: str) -> Language:
    """Does what `spacy.load` does, but mends the configuration first."""
    folder = model_folder(model)
    try:
        config = spacy.util.load_config(folder / "config.cfg")
        _mend_booleans(config)
        meta = spacy.util.get_model_meta(folder)
        return spacy.util.load_model_from_config(config, meta=meta).from_disk(folder)
    except (OSError, ValueError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise SettingsError(
            f"spaCy {spacy.about.__version__} cannot load phrases.model from {folder}: {reason}"
        ) from None


def _mend_booleans(config: dict[str, Any]) -> None:
    """Makes a boolean of the one that scispaCy 0.5.4 wrote as a string, which spaCy 3.8 rejects."""
    for key, value in config.items():
        if isinstance(value, dict):
            _mend_booleans(value)
        elif key == "include_static_vectors" and isinstance(value, str):
            config[key] = value.lower() == "true"


def _cut_into_pieces(text: str) -> Iterator[tuple[int, str]]:
    """Yields the text in pieces that are short enough for a pipeline, each with its offset."""
    start = 0
    while start < len(text):
        end = _piece_end(text, start)
        yield start, text[start:end]
        start = end


def _piece_end(text: str, start: int) -> int:
    """Ends a piece in its second half: after a sentence if it can, or else a line or a word."""
    limit = start + _LONGEST_PIECE
    if limit >= len(text):
        return len(text)
    for boundary in (". ", "\n", " "):
        end = text.rfind(boundary, start, limit) + 1
        if end > start + _LONGEST_PIECE // 2:
            return end
    return limit
