"""scispaCy's tokenizer, made to split the run-together punctuation of clinical notes."""

import re
import warnings
from typing import Any

from scispacy.custom_tokenizer import combined_rule_tokenizer
from spacy.attrs import IDX, LENGTH, LOWER, NORM
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc

from clintopics.tasks.phrases.keys import token_key
from clintopics.tasks.phrases.note import Note

_INFIXES = re.compile(
    r"""
    -+ | [‐‑–—/:;()\[\]{}<>=?!"*+&×~|•]
    | (?<!\d), | ,(?!\d{3}\b)              # a comma, but not that of 1,000
    | \.{2,} | (?<=[^\W\d]{2})\. | \.(?=[^\W\d]{2}|,)  # a full stop, but not in 2.5 or b.i.d.
    | (?<=[A-Za-z]{4})\d+(?:\.\d+)?(?=(?i:m?c?g)\b|$)  # the dose of Cipro500mg
    """,
    re.VERBOSE,
)
_CACHED_CHUNKS = 300_000
_HYPHENS = frozenset("-‐‑–")
# spaCy strips affixes one at a time, which takes quadratic time on a long run without a space.
_LONG_RUN = re.compile(r"\S{100,}")


def clinical_tokenizer(nlp: Language) -> Tokenizer:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about scispaCy's own expressions
        tokenizer: Tokenizer = combined_rule_tokenizer(nlp)
    tokenizer.infix_finditer = _INFIXES.finditer
    # English splits "id", "im" and "wont"; here they are ID, IM and so on.
    # Kept whole, "No." would negate what follows it: "No. 1 Vicryl", "Fever: No. Rash".
    tokenizer.rules = {
        text: rule
        for text, rule in tokenizer.rules.items()
        if not text.isalpha() and text.lower() != "no."
    }
    tokenizer.max_cache_size = _CACHED_CHUNKS
    # Shape, prefix and the like are worked out for every new word, and nothing here reads them.
    vocab: Any = nlp.vocab  # spaCy's stubs lack the getters
    getters = vocab.lex_attr_getters
    vocab.lex_attr_getters = {attribute: getters[attribute] for attribute in (LOWER, NORM)}
    return tokenizer


def tokenizable(text: str) -> str:
    """Breaks up long runs without a space, moving no offset."""

    def broken(run: re.Match[str]) -> str:
        pieces = re.sub(r"[^\w'’-]", "\f", run[0])
        return _LONG_RUN.sub(lambda rest: "\f" * len(rest[0]), pieces)

    return _LONG_RUN.sub(broken, text)


def attach_note(doc: Doc, text: str) -> Note:
    tokens, starts, ends = [], [], []
    for start, length in doc.to_array([IDX, LENGTH]).tolist():
        end = start + length
        token = text[start:end]
        if length < 3 or token.isspace():
            joins = token in _HYPHENS and text[start - 1 : start].isalnum()
            if token.isspace() or (joins and text[end : end + 1].isalnum()):
                continue
            # The full stop that "hepatitis C." keeps is no part of a mention.
            end -= token[1:] == "." and token[0].isalpha()
        tokens.append(token)
        starts.append(start)
        ends.append(end)
    note = doc.user_data["clintopics"] = Note(
        text, tokens, list(map(token_key, tokens)), starts, ends
    )
    return note
