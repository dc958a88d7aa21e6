"""Cuts a note into tokens, with scispaCy's tokenizer adapted to clinical notes."""

import re
import warnings
from typing import Any

from scispacy.custom_tokenizer import combined_rule_tokenizer
from spacy.attrs import IDX, LENGTH, LOWER, NORM
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc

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
_CACHE_SIZE = 300_000  # pieces of text between spaces whose tokens spaCy remembers
_HYPHENS = frozenset("-‐‑–")
_LOST_LINE_END = re.compile(r"(?<![:\\])(?:\\r)?\\n|[¿\ufffd]{2,}")
_LONG_RUN = re.compile(r"(?<!\S)\S{100,}")
_PUNCTUATION = re.compile(r"[^\w'’-]")


def clinical_tokenizer(nlp: Language) -> Tokenizer:
    """Builds the tokenizer, and switches off the attributes of words that extraction never uses."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about scispaCy's own expressions
        tokenizer: Tokenizer = combined_rule_tokenizer(nlp)
    tokenizer.infix_finditer = _INFIXES.finditer
    tokenizer.max_cache_size = _CACHE_SIZE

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


def make_note(doc: Doc, text: str) -> Note:
    """Copies the tokens of a `Doc` into a `Note`. `text` is what the `Doc` was made from.

    White space and the hyphens inside words are left out, so "chest-pain" has the same tokens as
    "chest pain".
    """
    tokens = []
    start_offsets = []
    end_offsets = []
    for start, length in doc.to_array([IDX, LENGTH]).tolist():
        end = start + length
        token = text[start:end]
        if token.isspace():
            continue
        if length == 1:
            if token in _HYPHENS and _is_inside_word(text, start):
                continue
        elif length == 2 and token[1] == "." and token[0].isalpha():
            end -= 1  # the full stop that "hepatitis C." keeps is no part of a mention
        tokens.append(token)
        start_offsets.append(start)
        end_offsets.append(end)
    keys = list(map(token_key, tokens))
    return Note(text, tokens, keys, start_offsets, end_offsets)


def _is_inside_word(text: str, offset: int) -> bool:
    before = text[offset - 1 : offset]
    after = text[offset + 1 : offset + 2]
    return before.isalnum() and after.isalnum()
