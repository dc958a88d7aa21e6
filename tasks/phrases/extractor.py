"""Finds the mentions and sections of one note, with a spaCy pipeline.

Take "PLAN: No rash on the R arm. Cipro 500mg." After tokenizer.py has cut it into tokens, the
steps are:

    segments.py       the section `plan`, and its two sentences
    abbreviations.py  the abbreviations that the note itself defines; here there are none
    user_model.py     the entities of the user's own pipeline, if `phrases.model` names one
    matcher.py        the concepts "rash", "arm" and "ciprofloxacin"
    vaccines.py       the illnesses that stand for their vaccines; here there are none
    tagger.py         the phrases that no lexicon lists, by a trained network
    grammar.py        the phrases "rash", "right arm" and "ciprofloxacin 500 mg"
    context.py        "rash" is negated

Each step adds what it finds to the `Note` of note.py.
"""

from dataclasses import dataclass
from typing import Any

import spacy
from spacy.tokens import Doc

from clintopics.schemas.settings import CONTEXTS, PhrasesSettings
from clintopics.tasks.phrases.abbreviations import DefinitionFinder
from clintopics.tasks.phrases.codes import codes_of
from clintopics.tasks.phrases.context import ContextMarker
from clintopics.tasks.phrases.grammar import PhraseBuilder, add_silent_words
from clintopics.tasks.phrases.matcher import ConceptMatcher
from clintopics.tasks.phrases.note import Mention, Note, attach_note
from clintopics.tasks.phrases.segments import Segmenter
from clintopics.tasks.phrases.tagger import Tagger
from clintopics.tasks.phrases.tokenizer import NoteMaker, break_long_runs, restore_line_ends
from clintopics.tasks.phrases.user_model import EntityFinder
from clintopics.tasks.phrases.vaccines import VaccineFinder


@dataclass(frozen=True)
class Extraction:
    """What was found in one note. All offsets count the characters of the note as written."""

    mentions: list[dict[str, Any]]  # rows of the table `mentions`, without the note's id
    sections: list[tuple[int, int, str]]  # each one's start offset, end offset and name


class Extractor:
    """Finds mentions and sections in notes.

    Building one loads the lexicon, so keep it for many notes. Use it from one thread at a time.

    >>> text = "Denies SOB."
    >>> (mention,) = Extractor(PhrasesSettings()).extract(text, text).mentions
    >>> mention["phrase"], mention["negated"]
    ('shortness of breath', True)
    """

    def __init__(self, settings: PhrasesSettings) -> None:
        nlp = spacy.blank("en")
        self._make_note = NoteMaker(nlp)
        nlp.add_pipe(Segmenter.FACTORY)
        nlp.add_pipe(DefinitionFinder.FACTORY)
        if settings.model:
            nlp.add_pipe(EntityFinder.FACTORY, config={"model": settings.model})
        builtin = {"builtin": settings.builtin}
        nlp.add_pipe(ConceptMatcher.FACTORY, config={"lexicons": settings.lexicons, **builtin})
        if settings.builtin:
            nlp.add_pipe(VaccineFinder.FACTORY)
        if settings.tagger:
            nlp.add_pipe(Tagger.FACTORY)
        nlp.add_pipe(PhraseBuilder.FACTORY, config=builtin)
        nlp.add_pipe(ContextMarker.FACTORY)
        self._nlp = nlp

    def extract(self, text: str, blanked: str) -> Extraction:
        """Finds the mentions and sections of one note.

        `text` is the note as written, from which the mentions are quoted. `blanked` is what is
        searched: the same text with each character of its placeholders replaced by BLANK, as
        `Placeholders.blank` gives it.
        """
        searched = break_long_runs(restore_line_ends(blanked))
        note = self._make_note(searched)
        doc = Doc(self._nlp.vocab)
        attach_note(doc, note)
        self._nlp(doc)
        add_silent_words(note)
        mentions = [
            _mention_row(text, note, mention, section)
            for mention, section in zip(note.mentions, note.mention_sections(), strict=True)
        ]
        return Extraction(mentions, _section_offsets(note))


def _mention_row(text: str, note: Note, mention: Mention, section: str | None) -> dict[str, Any]:
    start = note.start_offsets[mention.start]
    end = note.end_offsets[mention.end - 1]
    core = mention.core
    row: dict[str, Any] = {
        "start": start,
        "end": end,
        "text": text[start:end],
        "phrase": mention.phrase,
        "concept_start": note.start_offsets[core.start],
        "concept_end": note.end_offsets[core.end - 1],
        "concept_id": core.concept.concept_id,
        "group": core.concept.group,
        "section": section,
    }
    for context in CONTEXTS:
        row[context] = context in mention.contexts
    row["present"] = not mention.contexts
    row["icd10"], row["cui"] = codes_of(mention.phrase, core.concept.group)
    return row


def _section_offsets(note: Note) -> list[tuple[int, int, str]]:
    """Gives each section its offsets. It runs from its heading to the next heading."""
    edges = [note.start_offsets[position] for position, _ in note.sections]
    edges.append(len(note.text))
    return [(edges[i], edges[i + 1], name) for i, (_, name) in enumerate(note.sections)]
