"""Marks mentions as negated, uncertain, hypothetical, historical, a relative's or an allergen.

This follows ConText (Harkema et al. 2009), with the cues of data/context.toml. A cue opens a
*scope*, forward or backward, and the mentions in the scope get the cue's context:

    Denies fever or chills, but has a cough.        Pneumonia was ruled out.
    cue    -------------->  stop                    <-------- cue

A scope ends with its segment, at a cue that stops it, or when the next mention is out of *reach*:
too many tokens away from the cue, or from the last mention in the scope. One that is open
at a colon goes on over the list below it. The marks of forms (marks.py) overrule the cues.
"""

from itertools import pairwise

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.tables import GROUPS
from clintopics.tasks.phrases.cues import (
    ALL_CONTEXTS,
    ALLERGEN,
    BACKWARD_ACTIONS,
    FORWARD_ACTIONS,
    MARK,
    RESULTS,
    Cue,
    as_words,
    lengths_by_first_word,
    read_cues,
)
from clintopics.tasks.phrases.marks import find_marks
from clintopics.tasks.phrases.note import Mention, Note, Span, note_of
from clintopics.tasks.phrases.rules import read_rules, split_list

_LIST_ACTIONS = ("forward", "backward")  # the scope of any other action ends at its first mention
# In tokens. The reach of "forward" is set for each context in data/context.toml.
_REACH_OF_ACTION = {"next": 1, "prefix": 0, "backward": 4, "previous": 4, "suffix": 0}
_LONGEST_CLAUSE = 12  # tokens
_LONGEST_BARE_ITEM = 6  # tokens of a list's item that has no bullet


# A mention, or the cues of some words, with the start and end positions.
_Landmark = tuple[int, int, Mention | list[Cue]]

_Scopes = dict[str, tuple[int, Cue]]  # by context: where its open scope ends so far, and its cue


class ContextMarker:
    """The step that fills each mention's `contexts`."""

    FACTORY = "clintopics_context"

    def __init__(self, nlp: Language, name: str) -> None:
        rules = read_rules("context")
        self._cues = read_cues()
        self._cue_lengths = lengths_by_first_word(list(self._cues))
        self._forward_reach = {context: rules[context]["reach"] for context in ALL_CONTEXTS}
        self._context_of_section = {
            section: context
            for context in ALL_CONTEXTS
            for section in split_list(rules[context]["sections"])
        }
        self._groups = {
            context: set(split_list(rules[context].get("groups", "")) or GROUPS)
            for context in ALL_CONTEXTS
        }
        self._hypothetical_endings = tuple(f" {word}" for word in split_list(rules["looked_for"]))
        self._prepositions = set(split_list(rules["places"]))
        self._determiners = as_words(rules["determiners"])
        self._definite_determiners = as_words(rules["definite"])
        self._not_of_allergens = as_words(rules["treatment"])
        self._list_heads = as_words(rules["list_heads"])
        self._states = as_words(rules["states"])

    def __call__(self, doc: Doc) -> Doc:
        """Marks the mentions by the cues around them, by their wording and by their section."""
        note = note_of(doc)
        # Cues may hold punctuation, which has no key and so stands for itself.
        words = [key or token for key, token in zip(note.keys, note.tokens, strict=True)]
        marks = list(find_marks(note))
        for mark in marks:
            for position in mark.positions:
                words[position] = MARK
        self._mark_by_cues(note, words)
        self._affirm_sites(note, words)
        _affirm_events(note)
        _affirm_listed_problems(note, words)

        for mention, denies, positions in marks:
            is_result = any(note.keys[position] in RESULTS for position in positions)
            is_normal_test = is_result and mention.group == "procedure"
            mention.contexts.discard("negated")
            if denies and not is_normal_test:
                mention.contexts.add("negated")
        for mention, section in zip(note.mentions, note.mention_sections(), strict=True):
            if mention.phrase.startswith("no "):  # the lexicon names NKDA "no drug allergy"
                mention.phrase = mention.phrase.removeprefix("no ")
                mention.contexts.add("negated")
            if mention.phrase.endswith(self._hypothetical_endings):
                self._add(mention, "hypothetical")
            context = self._context_of_section.get(section or "")
            if context == ALLERGEN:
                self._mark_under_allergies(note, words, mention)
            elif context:
                self._add(mention, context)
        return doc

    def _mark_under_allergies(self, note: Note, words: list[str], mention: Mention) -> None:
        """Marks a substance as an allergen, and a reaction as past, unless it is a treatment's."""
        start, _ = note.segment_of(mention.start) or (mention.start, mention.end)
        before = words[max(start, mention.start - _LONGEST_CLAUSE) : mention.start]
        if not self._not_of_allergens.isdisjoint(before):
            return
        self._add(mention, ALLERGEN)
        if mention.group in ("disorder", "finding") and "allerg" not in mention.phrase:
            self._add(mention, "historical")

    def _add(self, mention: Mention, context: str) -> None:
        if mention.group in self._groups[context]:
            mention.contexts.add(context)

    def _mark_by_cues(self, note: Note, words: list[str]) -> None:
        mention_starting_at = {mention.start: mention for mention in note.mentions}
        of_list: list[Cue] = []  # the cues that were open at the colon above a list
        bullet: bool | None = None  # whether that list has bullets, once its first item is known
        for segment in note.segments:
            start, end = segment
            if of_list and _is_item(note, segment, bullet):
                bullet = bullet or note.starts_item(start)
            else:
                of_list = []
            heads_list = words[end - 1] == ":"
            if not (heads_list or of_list):
                has_cue = not self._cue_lengths.keys().isdisjoint(words[start:end])
                if not has_cue or mention_starting_at.keys().isdisjoint(range(start, end)):
                    continue

            landmarks = self._find_landmarks(words, segment, mention_starting_at)
            scopes = self._apply_scopes([(start, start, of_list), *landmarks], FORWARD_ACTIONS)
            # A backward scope is a forward scope in the segment's mirror image.
            mirrored = [(-end, -start, found) for start, end, found in reversed(landmarks)]
            self._apply_scopes(mirrored, BACKWARD_ACTIONS)

            if heads_list:
                open_scopes = scopes.values()
                of_list = [cue for last, cue in open_scopes if self._heads(cue, words[last:end])]
                bullet = None
            elif not bullet:  # a line such as "Reports cough" ends a list without bullets
                of_list = [cue for cue in of_list if cue.context in scopes]

    def _heads(self, cue: Cue, up_to_colon: list[str]) -> bool:
        """Tells whether a cue goes on over a list: "Denies these:", but not "No acute issues:"."""
        if cue.action != "forward" or len(up_to_colon) > self._reach(cue):
            return False
        return cue.context != "negated" or self._list_heads.issuperset(up_to_colon[:-1])

    def _find_landmarks(
        self, words: list[str], segment: Span, mention_starting_at: dict[int, Mention]
    ) -> list[_Landmark]:
        """Lists a segment's mentions and cues from left to right. None overlaps another."""
        landmarks: list[_Landmark] = []
        position, segment_end = segment
        while position < segment_end:
            if position in mention_starting_at:
                mention = mention_starting_at[position]
                landmarks.append((position, mention.end, mention))
                position = mention.end
                if words[position - 1] in self._cue_lengths:  # as "allergy" starts "allergy to"
                    cue = self._longest_cue(words, position - 1, segment_end, mention_starting_at)
                    if cue and cue[1] > position:
                        landmarks.append((position, cue[1], cue[2]))
                        position = cue[1]
                continue
            if words[position] in self._cue_lengths:
                cue = self._longest_cue(words, position, segment_end, mention_starting_at)
                if cue:
                    landmarks.append(cue)
                    _, position, _ = cue
                    continue
            position += 1
        return landmarks

    def _longest_cue(
        self, words: list[str], start: int, limit: int, mention_starting_at: dict[int, Mention]
    ) -> _Landmark | None:
        """Finds the longest cue at `start` that does not run into a mention."""
        for length in self._cue_lengths[words[start]]:
            end = start + length
            if end <= limit:
                wording = words[start:end]
            else:
                # A segment that ends without a full stop is read as if it had one.
                wording = words[start:limit] + ["."] * (end - limit)
                end = limit
            cues = self._cues.get(tuple(wording))
            if cues and mention_starting_at.keys().isdisjoint(range(start + 1, end)):
                return start, end, cues
        return None

    def _apply_scopes(self, landmarks: list[_Landmark], actions: tuple[str, ...]) -> _Scopes:
        """Walks the landmarks in order, and marks the mentions in the scopes of these actions.

        Returns the scopes that are still open at the end.
        """
        scopes: _Scopes = {}
        for start, end, found in landmarks:
            if isinstance(found, Mention):
                for context in list(scopes):
                    scope_end, cue = scopes.pop(context)
                    if start - scope_end > self._reach(cue):
                        continue
                    if not (cue.is_result and found.group == "procedure"):
                        self._add(found, context)
                    # "CT without IV contrast shows a hernia" denies the contrast alone.
                    if cue.action in _LIST_ACTIONS and not found.phrase.endswith("contrast"):
                        scopes[context] = (end, cue)
            else:
                # Stops come first, as the same words may close one scope and open the next.
                for cue in found:
                    if cue.action == "stop":
                        scopes.pop(cue.context, None)
                for cue in found:
                    if cue.action in actions:
                        scopes[cue.context] = (end, cue)
        return scopes

    def _reach(self, cue: Cue) -> int:
        return _REACH_OF_ACTION.get(cue.action, self._forward_reach[cue.context])

    def _affirm_sites(self, note: Note, words: list[str]) -> None:
        """Takes the negation off the sites that are not themselves absent.

        "No rash on arms, hands or feet" denies the rash. It does not deny the arms, nor the sites
        that are listed after them.
        """
        next_in_list = None  # where a site would start if it were listed after an affirmed one
        for mention in note.mentions:
            if "negated" not in mention.contexts or mention.group != "anatomy":
                continue
            is_next = mention.start == next_in_list
            is_listed = is_next and words[mention.start - 1] in (",", "and", "or")
            if is_listed or self._is_present_site(words, mention):
                mention.contexts.remove("negated")
                next_in_list = mention.end + 1

    def _is_present_site(self, words: list[str], site: Mention) -> bool:
        """Tells whether the words around a site show that the patient has it."""
        before = words[max(0, site.start - 3) : site.start]
        before_determiners = [word for word in before if word not in self._determiners]
        after = words[site.end : site.end + 2]

        if before_determiners[-2:] in (["absence", "of"], ["free", "of"]):
            return False
        if "absent" in after or "not" in after:
            return False
        if before_determiners and before_determiners[-1] in self._prepositions:
            return True  # "no fluid within the abdomen"
        if before and before[-1] in self._definite_determiners:
            return True  # "cannot move his arm"
        return bool(after) and after[0] in self._states  # "no distress, lungs clear"


Language.factory(ContextMarker.FACTORY, func=ContextMarker)


def _affirm_events(note: Note) -> None:
    """Takes the negation off a verb that starts a clause, as in "no LOC, vomited twice"."""
    for mention in note.mentions:
        if (
            "negated" in mention.contexts
            and mention.start
            and note.tokens[mention.start - 1] == ","
        ):
            is_verb = mention.end - mention.start == 1 and note.keys[mention.start].endswith("ed")
            goes_on = any(note.keys[mention.end : mention.end + 1])
            if is_verb and goes_on and note.keys[mention.end] not in ("or", "nor", "and"):
                mention.contexts.remove("negated")


def _affirm_listed_problems(note: Note, words: list[str]) -> None:
    """Takes the negation off the last two of "cirrhosis w/o ascites, COPD, CHF".

    A list that is denied whole has an "or", as in "cirrhosis without ascites, varices or coma".
    """
    mentions = note.mentions
    for number, (problem, absent) in enumerate(pairwise(mentions), start=1):
        if problem.group != "disorder" or "negated" in problem.contexts:
            continue
        if words[problem.end : absent.start] not in (["without"], ["w", "/", "o"]):
            continue
        last = number
        while last + 1 < len(mentions):
            between = words[mentions[last].end : mentions[last + 1].start]
            if between not in ([","], [",", "and"]):
                break
            last += 1
        if {"or", "nor"}.isdisjoint(words[mentions[last].end : mentions[last].end + 2]):
            for listed in mentions[number + 1 : last + 1]:
                if listed.group == "disorder":
                    listed.contexts.discard("negated")


def _is_item(note: Note, segment: Span, bullet: bool | None) -> bool:
    """Tells whether a segment goes on with a list. `bullet` is None for the list's first item."""
    start, end = segment
    is_number = end - start <= 2 and note.tokens[start][0].isdigit()  # "1." is a segment of its own
    follows_bullet = bool(bullet) and note.starts_item(start - 1) and note.starts_line(start - 1)
    follows_number = bool(bullet) and start > 1 and note.tokens[start - 2].isdigit()
    if not note.starts_line(start):
        return follows_bullet or (follows_number and note.starts_line(start - 2))
    if is_number or note.starts_item(start):
        return bullet is not False
    follows_empty_line = bullet is not None and note.gap_before(start).count("\n") > 1
    is_bare = end - start <= _LONGEST_BARE_ITEM and ":" not in note.tokens[start:end]
    return is_bare and not bullet and not follows_empty_line
