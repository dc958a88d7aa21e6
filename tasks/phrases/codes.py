"""The ICD-10-CM code and the UMLS concept of a phrase, where one stands for exactly that."""

import gzip
import re
from functools import cache, lru_cache

from clintopics.tasks.phrases.rules import DATA
from clintopics.tasks.phrases.terms import term_key

CODES = DATA / "codes.tsv.gz"

Codes = tuple[str | None, str | None]  # ICD-10-CM and UMLS

_SIDE = re.compile(r"\b(?:left|right|bilateral) ")


@lru_cache(maxsize=200_000)
def codes_of(phrase: str, group: str) -> Codes:
    """Returns the codes of a whole phrase, or else those of the phrase without its side."""
    if group not in ("disorder", "finding"):
        return None, None
    table = _read_codes()
    if whole := table.get(term_key(phrase)):
        icd10, cui, _ = whole
        return icd10 or None, cui or None
    # "Lung cancer" is C34.90, of an unspecified lung. "Left lung cancer" gets the category C34.9.
    icd10, cui, category = table.get(term_key(_SIDE.sub("", phrase)), ("", "", ""))
    return category or icd10 or None, cui or None


@cache
def _read_codes() -> dict[str, list[str]]:
    with gzip.open(CODES, "rt", encoding="utf-8") as file:
        rows = (line.rstrip("\n").split("\t") for line in file if not line.startswith("#"))
        return {key: codes for key, *codes in rows}
