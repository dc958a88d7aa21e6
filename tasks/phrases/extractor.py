"""The spaCy pipeline that finds a note's mentions."""

from dataclasses import dataclass
from typing import Any

import spacy

from clintopics.schemas.settings import CONTEXTS, PhrasesSettings
from clintopics.tasks.phrases.abbreviations import DefinitionFinder
from clintopics.tasks.phrases.context import ContextMarker, mention_sections
from clintopics.tasks.phrases.grammar import PhraseBuilder
from clintopics.tasks.phrases.matcher import ConceptMatcher
from clintopics.tasks.phrases.segments import Segmenter
from clintopics.tasks.phrases.tokenizer import attach_note, clinical_tokenizer, tokenizable
from clintopics.tasks.phrases.user_model import EntityFinder

# Importing a component registers its factory with spaCy.
COMPONENTS = {
    "clintopics_segments": Segmenter,
    "clintopics_definitions": DefinitionFinder,
    "clintopics_entities": EntityFinder,
    "clintopics_concepts": ConceptMatcher,
    "clintopics_phrases": PhraseBuilder,
    "clintopics_context": ContextMarker,
}


@dataclass(frozen=True)
class Extraction:
    mentions: list[dict[str, Any]]  # rows of `mentions`, without the note's id
    sections: list[tuple[int, int, str]]  # character offsets and name


class Extractor:
    def __init__(self, settings: PhrasesSettings) -> None:
        self._nlp = spacy.blank("en")
        self._nlp.tokenizer = clinical_tokenizer(self._nlp)
        configs: dict[str, dict[str, Any]] = {
            "clintopics_entities": {"model": settings.model},
            "clintopics_concepts": {"lexicons": settings.lexicons},
        }
        for name in COMPONENTS:
            if name != "clintopics_entities" or settings.model:
                self._nlp.add_pipe(name, config=configs.get(name, {}))

    def extract(self, text: str, blanked: str) -> Extraction:
        """`blanked` is the text with its placeholders covered by BLANK."""
        readable = tokenizable(blanked)
        doc = self._nlp.tokenizer(readable)
        note = attach_note(doc, readable)
        self._nlp(doc)
        starts, ends = note.starts, note.ends
        mentions = [
            {
                "start": starts[mention.start],
                "end": ends[mention.end - 1],
                "text": text[starts[mention.start] : ends[mention.end - 1]],
                "phrase": mention.phrase,
                "concept_start": starts[mention.core.start],
                "concept_end": ends[mention.core.end - 1],
                "concept_id": mention.core.concept.concept_id,
                "group": mention.core.concept.group,
                "section": section,
                **{context: context in mention.contexts for context in CONTEXTS},
            }
            for mention, section in zip(note.mentions, mention_sections(note), strict=True)
        ]
        edges = [*(starts[first] for first, _ in note.sections), len(text)]
        sections = [(edges[n], edges[n + 1], name) for n, (_, name) in enumerate(note.sections)]
        return Extraction(mentions, sections)
