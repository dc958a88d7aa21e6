"""Cuts a note into tokens, with scispaCy's tokenizer adapted to clinical notes."""

import re
import warnings
from functools import lru_cache
from typing import Any

from scispacy.custom_tokenizer import combined_rule_tokenizer
from spacy.attrs import LOWER, NORM
from spacy.language import Language
from spacy.tokenizer import Tokenizer

from clintopics.tasks.phrases.note import Note
from clintopics.tasks.phrases.terms import token_key

# Where text is split although it has no space, as notes often run their punctuation together.
_INFIXES = re.compile(
    r"""
    -+ | [‐‑–—/:;()\[\]{}<>=?!"*+&×~|•☐☑☒✓✔✗✘#]
    | (?<!\d), | ,(?!\d{3}\b)              # a comma, but not that of 1,000
    | \.{2,} | (?<=[^\W\d]{2})\. | \.(?=[^\W\d]{2}|,)  # a full stop, but not in 2.5 or b.i.d.
    | (?<=[A-Za-z]{4})\d+(?:\.\d+)?(?=(?i:m?c?g)\b|$)  # the dose of Cipro500mg
    """,
    re.VERBOSE,
)
_CACHE_SIZE = 300_000  # runs of text between spaces
_RUN = re.compile(r"\S+")
_HYPHENS = frozenset("-‐‑–")
_LOST_LINE_END = re.compile(r"(?<![:\\])(?:\\r)?\\n|[¿\ufffd]{2,}")
_LONG_RUN = re.compile(r"(?<!\S)\S{100,}")
_PUNCTUATION = re.compile(r"[^\w'’-]")


def _clinical_tokenizer(nlp: Language) -> Tokenizer:
    """Builds the tokenizer, and switches off the attributes of words that extraction never uses."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about scispaCy's own expressions
        tokenizer: Tokenizer = combined_rule_tokenizer(nlp)
    tokenizer.infix_finditer = _INFIXES.finditer

    # Three kinds of spaCy's special cases do harm here. English splits "id", "im" and "wont", but
    # in a note they are ID, IM and so on. "No.", if kept whole, would negate what follows it, as in
    # "No. 1 Vicryl" or "Fever: No. Rash". And "w/o" must be cut as "h/o" and "r/o" are.
    tokenizer.rules = {
        text: rule
        for text, rule in tokenizer.rules.items()
        if not text.isalpha() and text.lower() != "no." and "/" not in text
    }

    # spaCy would work out the shape, the prefix and much else of every new word.
    vocab: Any = nlp.vocab  # spaCy's stubs lack the getters
    getters = vocab.lex_attr_getters
    vocab.lex_attr_getters = {attribute: getters[attribute] for attribute in (LOWER, NORM)}
    return tokenizer


def restore_line_ends(text: str) -> str:
    """Puts line ends where an export wrote \\n or ¿¿ for them, without moving any offset."""
    if "\\" not in text and "¿" not in text and "\ufffd" not in text:
        return text
    return _LOST_LINE_END.sub(lambda lost: "\n".rjust(len(lost[0])), text)


def break_long_runs(text: str) -> str:
    """Puts white space into runs of 100 characters that have none, without moving any offset.

    spaCy strips affixes one at a time, which takes quadratic time on such a run. The run's
    punctuation is overwritten first, so "fever,cough,fever,..." keeps its words. Whatever is
    still too long is overwritten whole. The filler is a form feed, which also ends a sentence.
    """

    def overwrite(run: re.Match[str]) -> str:
        return "\f" * len(run[0])

    def break_up(run: re.Match[str]) -> str:
        without_punctuation = _PUNCTUATION.sub("\f", run[0])
        return _LONG_RUN.sub(overwrite, without_punctuation)

    return _LONG_RUN.sub(break_up, text)


class NoteMaker:
    """Cuts texts into tokens.

    spaCy stops remembering how it cut the runs between spaces once a text has had an abbreviation
    such as "Dr.", so this class remembers them instead.
    """

    def __init__(self, nlp: Language) -> None:
        self._tokenizer = _clinical_tokenizer(nlp)
        self._tokens_of = lru_cache(_CACHE_SIZE)(self._tokens_of_uncached)

    def __call__(self, text: str) -> Note:
        note = Note(text, [], [], [], [])
        for run in _RUN.finditer(text):
            offset = run.start()
            for token, key, start, end in self._tokens_of(run[0]):
                note.tokens.append(token)
                note.keys.append(key)
                note.start_offsets.append(offset + start)
                note.end_offsets.append(offset + end)
        return note

    def _tokens_of_uncached(self, run: str) -> list[tuple[str, str, int, int]]:
        """Returns each token of a run with its key, start and end.

        Hyphens inside words are left out, so "chest-pain" has the same tokens as "chest pain".
        """
        if run[0] == "-" and run[1:2].isalpha():  # a bullet or a minus, which spaCy would keep on
            rest = self._tokens_of(run[1:])
            return [("-", "", 0, 1), *((token, key, a + 1, z + 1) for token, key, a, z in rest)]
        tokens = []
        for found in self._tokenizer(run):
            token = found.text
            start = found.idx
            if token in _HYPHENS and _is_inside_word(run, start):
                continue
            # The full stop that "hepatitis C." keeps is no part of a mention.
            is_initial = len(token) == 2 and token[1] == "." and token[0].isalpha()
            tokens.append((token, token_key(token), start, start + len(token) - is_initial))
        return tokens


def _is_inside_word(text: str, offset: int) -> bool:
    before = text[offset - 1 : offset]
    after = text[offset + 1 : offset + 2]
    return before.isalnum() and after.isalnum()
