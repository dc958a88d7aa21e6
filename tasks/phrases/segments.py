"""Cuts a note into sentences, list items and headings, and names its sections."""

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.tables import BLANK
from clintopics.tasks.phrases.keys import term_key
from clintopics.tasks.phrases.note import Note, Range, note_of
from clintopics.tasks.phrases.rules import items, read_rules

_SENTENCE_ENDS = frozenset([".", "!", "?", "•", "|"])
_LONGEST_HEADING = 8
_WRAPPED_LINE = 50  # characters; a shorter line was ended on purpose


@Language.factory("clintopics_segments")
class Segmenter:
    def __init__(self, nlp: Language, name: str) -> None:
        rules = read_rules("sections")
        self._sections = {
            term_key(heading): section
            for section, headings in rules["sections"].items()
            for heading in items(headings)
        }
        self._subheadings = set(map(term_key, items(rules["subheadings"])))
        self._labels = set(map(term_key, items(rules["labels"])))
        self._joining = {",", *items(rules["joining_words"])}
        self._qualifiers = set(map(term_key, items(rules["heading_qualifiers"])))

    def __call__(self, doc: Doc) -> Doc:
        note = note_of(doc)
        for start, end in self._sentences(note):
            for colon in [i for i in range(start, end) if note.tokens[i] == ":"]:
                start = self._cut_at_heading(note, start, colon)
            if not self._is_bare_heading(note, start, end) and start < end:
                note.segments.append((start, end))
        return doc

    def _sentences(self, note: Note) -> list[Range]:
        tokens, starts, ends = note.tokens, note.starts, note.ends
        cuts = [0]
        for i in range(1, len(tokens)):
            before = tokens[i - 1]
            gap = note.text[ends[i - 1] : starts[i]]
            if (
                # A question mark that opens a phrase ("?pneumonia") ends nothing.
                (before in _SENTENCE_ENDS and (before != "?" or _closes(note, i - 1)))
                or (before[-1] == "." and before not in self._joining and _starts_sentence(note, i))
                or (gap not in ("", " ") and self._breaks(note, i, gap))
            ):
                cuts.append(i)
        return list(zip(cuts, [*cuts[1:], len(tokens)], strict=True))

    def _breaks(self, note: Note, token: int, gap: str) -> bool:
        lines = max(gap.count("\n"), gap.count("\r"))
        if lines > 1 or "\f" in gap:
            return True
        if not lines:
            return False
        first, after = note.tokens[token], note.tokens[token + 1 : token + 2]
        if not note.keys[token] or (
            first[0].isdigit() and (first[-1] == "." or after in (["."], [")"]))
        ):
            return True  # a bullet or an item's number
        if note.tokens[token - 1].lower() in self._joining:
            return False
        end = note.ends[token - 1]
        line = note.text[max(0, end - 200) : end].splitlines()[-1].replace(BLANK, "_")
        if first[0].isupper():
            # Capitals say nothing in a line of capitals, or in an abbreviation.
            usual = line.isupper() or (first.isupper() and len(first) > 1 and line[-1].islower())
            heading = ":" in after or (bool(after) and "\n" in note.gap(token + 1))
            return len(line) < _WRAPPED_LINE or not usual or heading
        return len(line) < _WRAPPED_LINE and len(line.split()) < 5

    def _cut_at_heading(self, note: Note, start: int, colon: int) -> int:
        """Starts a segment at the label before this colon, or after it if it names a section."""
        first = colon
        while first > max(start, colon - _LONGEST_HEADING) and note.keys[first - 1]:
            first -= 1
            gap = note.gap(first).replace("\xa0", " ")
            column = gap == "  " and note.tokens[first].istitle()  # "Fever: no  Cough: yes"
            if column or gap not in ("", " ", "  ", "-"):
                break
        for begin in range(first, colon):
            section = self._section(note.keys[begin:colon], qualified=begin == first)
            # Inside a sentence only capitals make a heading: "... no rash PLAN: rest".
            capitals = note.tokens[begin].isupper() and not note.tokens[begin - 1].isupper()
            if section and (begin == first or capitals or len(note.keys[begin:colon]) > 1):
                self._close(note, start, begin)
                note.sections.append((begin, section))
                return colon + 1
        if first == colon or not note.tokens[first][0].isupper():
            return start
        label = " ".join(note.keys[first:colon])
        if label in self._subheadings:
            self._close(note, start, first)
            return colon + 1
        capitals = all(map(str.isupper, note.tokens[first:colon]))
        if (capitals or _opens_paragraph(note, first, colon)) and (
            label not in self._labels and len(label) > 5
        ):
            note.sections.append((first, "other"))
        self._close(note, start, first)
        return first

    def _section(self, keys: list[str], *, qualified: bool) -> str | None:
        section = self._sections.get(" ".join(keys))
        if section or not qualified:
            return section
        return self._sections.get(" ".join(key for key in keys if key not in self._qualifiers))

    def _is_bare_heading(self, note: Note, start: int, end: int) -> bool:
        """A section's name alone on its line."""
        if not 0 < end - start <= _LONGEST_HEADING:
            return False
        section = self._sections.get(" ".join(note.keys[start:end]))
        alone = (start == 0 or "\n" in note.gap(start)) and end < len(note.tokens)
        if section and alone and "\n" in note.gap(end) and note.tokens[start][0].isupper():
            note.sections.append((start, section))
            return True
        return False

    @staticmethod
    def _close(note: Note, start: int, end: int) -> None:
        if start < end:
            note.segments.append((start, end))


def _opens_paragraph(note: Note, first: int, colon: int) -> bool:
    """A label alone on its line, after an empty one."""
    ends_line = colon + 1 < len(note.tokens) and "\n" in note.gap(colon + 1)
    return ends_line and note.gap(first).count("\n") > 1


def _closes(note: Note, mark: int) -> bool:
    return mark > 0 and not note.gap(mark) and bool(note.keys[mark - 1])


def _starts_sentence(note: Note, token: int) -> bool:
    """After a token that kept its full stop: "b.i.d. She" and "hepatitis B. He", not "Dr. Lee"."""
    before, text = note.tokens[token - 1], note.tokens[token]
    title = before.istitle() and len(before) > 2
    return text == "," or (text[0].isupper() and not title)
