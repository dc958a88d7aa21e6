"""Finds concepts: the lexicon's longest terms, then abbreviations, entities and suffixes."""

import re
from functools import lru_cache

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.tables import BLANK
from clintopics.tasks.phrases.abbreviations import AmbiguousAbbreviations
from clintopics.tasks.phrases.concepts import Concept
from clintopics.tasks.phrases.keys import american, term_key, token_key
from clintopics.tasks.phrases.lexicon import load_lexicon
from clintopics.tasks.phrases.note import Match, Note, Range, note_of
from clintopics.tasks.phrases.rules import items, read_rules


@Language.factory("clintopics_concepts", default_config={"lexicons": []})
class ConceptMatcher:
    def __init__(self, nlp: Language, name: str, lexicons: list[str]) -> None:
        self._lexicon = load_lexicon(tuple(lexicons))
        self._ambiguous = AmbiguousAbbreviations(load_lexicon(()))
        suffixes = read_rules("grammar")["suffixes"].items()
        groups = "|".join(f"(?P<{group}>{'|'.join(items(ends))})" for group, ends in suffixes)
        self._suffix = re.compile(f"[a-z]{{3,}}?(?:{groups})")
        self._ordinary = set(map(term_key, items(read_rules("ordinary")["terms"])))
        self._may_start = lru_cache(maxsize=300_000)(self._could_start)
        self._suffixed = lru_cache(maxsize=300_000)(self._by_suffix)
        self._salts = set(map(term_key, items(read_rules("grammar")["salts"])))

    def __call__(self, doc: Doc) -> Doc:
        note = note_of(doc)
        doubtful: list[tuple[int, Range]] = []
        matches = [
            match for segment in note.segments for match in self._scan(note, segment, doubtful)
        ]
        spelt = {match.concept.name for match in matches}
        for token, segment in doubtful:
            if concept := self._ambiguous.resolve(note, token, segment, spelt):
                matches.append(Match(token, token + 1, concept))
        note.matches = _merged(sorted(matches, key=lambda match: match.start), note.entities)
        if note.definitions:
            _expand_definitions(note)
        return doc

    def _scan(self, note: Note, segment: Range, doubtful: list[tuple[int, Range]]) -> list[Match]:
        matches = []
        i, end = segment
        for place in [
            n
            for n, token in enumerate(note.tokens[i:end], i)
            if self._may_start(token) or note.text[note.ends[n] : note.ends[n] + 1] == "-"
        ]:
            if place < i:
                continue
            i, token = place, note.tokens[place]
            match = self._longest(note, i, end)
            if match is None or match.end == i + 1:
                if concept := self._lexicon.capitals.get(token.removesuffix("s")):
                    match = Match(i, i + 1, concept)
                elif match is None and token in self._ambiguous.senses:
                    doubtful.append((i, segment))
                elif match is None and (concept := self._suffixed(note.keys[i])):
                    match = Match(i, i + 1, concept)
            if match:
                match.end += self._has_salt(note, match, end)
                matches.append(match)
            i = match.end if match else i + 1
        return matches

    def _could_start(self, token: str) -> bool:
        """Most tokens cannot, and the answer is cached."""
        key, lexicon = token_key(token), self._lexicon
        return bool(key) and (
            key in lexicon.terms
            or key in lexicon.beginnings
            or token.removesuffix("s") in lexicon.capitals
            or token in self._ambiguous.senses
            or self._suffixed(key) is not None
        )

    def _longest(self, note: Note, start: int, limit: int) -> Match | None:
        terms, beginnings, keys = self._lexicon.terms, self._lexicon.beginnings, note.keys
        key, end, best = keys[start], start + 1, None
        if end < limit and note.gap(end) == "-" and key + keys[end] in terms:
            key, end = key + keys[end], end + 1  # "hemi-paresis" is "hemiparesis"
        while True:
            if key in terms:
                best = Match(start, end, terms[key])
            if end == limit or key not in beginnings or BLANK in note.gap(end):
                return best
            if keys[end]:
                key = f"{key} {keys[end]}"
            elif note.tokens[end] not in ("'s", "'S", "’s", "'", "’"):
                return best
            end += 1

    def _by_suffix(self, key: str) -> Concept | None:
        found = len(key) >= 7 and key not in self._ordinary and self._suffix.fullmatch(key)
        return Concept(key, None, str(found.lastgroup)) if found else None

    def _has_salt(self, note: Note, match: Match, limit: int) -> bool:
        """In "docusate sodium" there is one drug; in "heparin sodium chloride", two."""
        salt = match.end
        if salt == limit or note.keys[salt] not in self._salts or note.gap(salt) != " ":
            return False
        own = self._longest(note, salt, limit)
        is_drug = match.concept.group == "drug" and note.keys[salt - 1] not in self._salts
        return is_drug and (own is None or own.end == salt + 1)


def _merged(matches: list[Match], entities: list[Match]) -> list[Match]:
    """The longer of two overlapping spans wins, and the lexicon wins a tie."""
    if not entities:
        return matches
    last_at = {match.end: match for match in matches}
    for entity in entities:
        inner = last_at.get(entity.end)
        if inner and entity.concept.group == "other":  # as in en_core_sci_sm, which has one label
            entity.concept = Concept(entity.concept.name, None, inner.concept.group)
    taken: set[int] = set()
    kept = []
    for match in sorted([*matches, *entities], key=lambda match: match.start - match.end):
        if taken.isdisjoint(tokens := range(match.start, match.end)):
            taken.update(tokens)
            kept.append(match)
    return sorted(kept, key=lambda match: match.start)


def _expand_definitions(note: Note) -> None:
    """A defined abbreviation means its long form; if that is no concept, neither is it."""
    at_token = {token: match for match in note.matches for token in range(match.start, match.end)}
    meanings: dict[str, Concept | None] = {}
    for short, (start, end) in note.definitions.items():
        last = at_token.get(end - 1)
        if last is None or last.start <= start:
            meanings[short] = last.concept if last else None
        else:
            wording = american(" ".join(note.tokens[start : last.start]).lower())
            concept = last.concept
            meanings[short] = Concept(
                f"{wording} {concept.name}", concept.concept_id, concept.group
            )

    def short_form(token: int) -> str | None:
        text = note.tokens[token]
        return next((form for form in (text, text.removesuffix("s")) if form in meanings), None)

    kept = [m for m in note.matches if m.end - m.start > 1 or not short_form(m.start)]
    for start, end in note.segments:
        for token in range(start, end):
            known = at_token.get(token)
            alone = known is None or known.end - known.start == 1
            if alone and (form := short_form(token)) and (meaning := meanings[form]):
                kept.append(Match(token, token + 1, meaning))
    note.matches = sorted(kept, key=lambda match: match.start)
