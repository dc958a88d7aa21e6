"""The trained tagger, which guesses at the medical phrases that the lexicon does not list.

It is a small convolutional network over hashed features of each token, as spaCy's own are. It runs
on NumPy, which is several times as fast for a network of this size. scripts/train_tagger.py trains
it, and docs/tagger.md is its model card.
"""

import math
import re
import zlib
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from spacy.language import Language
from spacy.tokens import Doc

from clintopics.tasks.phrases.entities import as_entity, generic_words
from clintopics.tasks.phrases.note import Match, Note, matches_by_position, note_of
from clintopics.tasks.phrases.rules import DATA
from clintopics.tasks.phrases.spelling import english_words

WEIGHTS = DATA / "tagger.safetensors"
ROWS = 1 << 15  # of the table of embeddings
LAYERS = 3
GROUPS = ("disorder", "finding", "drug", "procedure", "anatomy", "device")
# The labels are "outside", and then for each group its first token and its further ones.
LABELS = 1 + 2 * len(GROUPS)

_SHORTEST_WORD = 5  # letters; a shorter one is mostly an abbreviation
_RARE = 15_000  # the rank of an English word
_SURE_OF_RARE_WORDS = 0.7
_SURE_OF_EVERYDAY_WORDS = 0.9
_WORD_OR_MARKER = re.compile(r"[^\W\d_]+\d{0,2}|\d")  # p53 or TTF-1, but no lot number
_NO_NOUN = re.compile(r"(?:ally|ely|[^e]ed|ous|[^i]ive|[aeiu]ble|ical|[^n]ic|ular|ial|eal)$")
_NO_VOWEL = re.compile(r"[b-df-hj-np-tv-xz]+")
_THRESHOLD = 0.5  # the least probability that a token is in a phrase
_CACHE_SIZE = 200_000  # distinct tokens

Floats = NDArray[np.float32]


def features(token: str) -> list[int]:
    """Returns the rows of a token's embeddings. The first two are those of the whole word."""
    word = re.sub(r"\d", "0", token.lower())
    shape = re.sub(r"(.)\1{3,}", r"\1\1\1", re.sub("[a-z]", "x", re.sub("[A-Z]", "X", token[:12])))
    shape = re.sub(r"\d", "0", shape)
    parts = [word, word[::-1], word[:3], word[:5], word[-2:], word[-3:], word[-5:], shape]
    return [
        zlib.crc32(f"{kind} {part}".encode(errors="replace")) % ROWS
        for kind, part in enumerate(parts)
    ]


class Tagger:
    """The step that adds its guesses to `Note.matches`, in the gaps between them."""

    FACTORY = "clintopics_tagger"

    def __init__(self, nlp: Language, name: str) -> None:
        self._weights = _load_weights()
        self._vector = lru_cache(_CACHE_SIZE)(self._vector_uncached)

    def __call__(self, doc: Doc) -> Doc:
        """Keeps each tagged run of tokens that touches no match and is a medical phrase."""
        note = note_of(doc)
        if not note.tokens:
            return doc
        probabilities = self._probabilities(note.tokens)
        taken = set(matches_by_position(note.matches))
        guesses = []
        for start, end in _spans(probabilities):
            if taken.isdisjoint(range(start, end)):
                of_groups = probabilities[start:end, 1:].sum(axis=0).reshape(-1, 2).sum(axis=1)
                guess = as_entity(note, start, end, GROUPS[of_groups.argmax()])
                confidence = 1 - probabilities[start:end, 0].mean()
                if guess and _is_plausible(note, guess) and confidence > _needed(note, guess):
                    guesses.append(guess)
        note.matches = sorted(note.matches + guesses, key=lambda match: match.start)
        return doc

    def _vector_uncached(self, token: str) -> bytes:
        """Returns a token's vector as bytes, since those of a note are quickest to join so."""
        return bytes(self._weights["embeddings"][features(token)].sum(axis=0).tobytes())

    def _probabilities(self, tokens: list[str]) -> Floats:
        """Returns each token's probability of each label."""
        weights = self._weights
        vectors = np.frombuffer(b"".join(map(self._vector, tokens)), np.float32)
        state = vectors.reshape(len(tokens), -1)
        width = state.shape[1]
        for layer in range(LAYERS):
            # What each token gives to the one after it, to itself, and to the one before it.
            given = state @ weights[f"layers.{layer}.weight"]
            total = given[:, width : 2 * width] + weights[f"layers.{layer}.bias"]
            total[1:] += given[:-1, :width]
            total[:-1] += given[1:, 2 * width :]
            state = state + np.maximum(total, 0)
        scores = state @ weights["output.weight"] + weights["output.bias"]
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities: Floats = odds / odds.sum(axis=1, keepdims=True)
        return probabilities


Language.factory(Tagger.FACTORY, func=Tagger)


@cache
def _load_weights() -> dict[str, Floats]:
    return {name: array.astype(np.float32) for name, array in load_file(WEIGHTS).items()}


def _spans(probabilities: Floats) -> list[list[int]]:
    """Returns the start and end of each run of tokens that are likely in one phrase."""
    inside = np.flatnonzero(probabilities[:, 0] < 1 - _THRESHOLD)
    likely = probabilities[inside]
    continues = likely[:, 2::2].sum(axis=1) > likely[:, 1::2].sum(axis=1)
    spans: list[list[int]] = []
    for position, is_further in zip(inside.tolist(), continues.tolist(), strict=True):
        if is_further and spans and spans[-1][1] == position:
            spans[-1][1] += 1
        else:
            spans.append([position, position + 1])
    return spans


def _is_plausible(note: Note, guess: Match) -> bool:
    """Refuses labels, scraps, codes and names. Only drugs and devices have names with capitals."""
    tokens = note.tokens[guess.start : guess.end]
    if note.tokens[guess.end : guess.end + 1] == [":"] or len(guess.concept.name) < 3:
        return False
    if not all(map(_WORD_OR_MARKER.fullmatch, tokens)) or _NO_NOUN.search(tokens[-1].lower()):
        return False
    if any(map(_NO_VOWEL.fullmatch, tokens)):
        return False
    segment = note.segment_of(guess.start)
    starts_sentence = segment is not None and segment[0] == guess.start
    is_name = all(map(str.istitle, tokens)) and (len(tokens) > 1 or not starts_sentence)
    return not is_name or guess.concept.group in ("drug", "device")


def _needed(note: Note, guess: Match) -> float:
    """Returns how sure the network must be. In notes, it is often wrong about everyday words."""
    english = english_words()
    keys = note.keys[guess.start : guess.end]
    is_abbreviation = len(guess.concept.name) < _SHORTEST_WORD
    if is_abbreviation and english.get(keys[0], _RARE) >= _RARE:
        return _SURE_OF_EVERYDAY_WORDS
    if any(english.get(key, _RARE) >= _RARE and key not in generic_words() for key in keys):
        return _SURE_OF_RARE_WORDS
    return _SURE_OF_EVERYDAY_WORDS if len(keys) > 1 else math.inf  # never one such word alone
