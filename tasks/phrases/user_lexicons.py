"""Reads the user's dictionaries: CSV, scispaCy's JSONL, MedTagger's, and UMLS's MRCONSO.RRF."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.tables import GROUPS
from clintopics.tasks.phrases.concepts import Concept
from clintopics.tasks.phrases.keys import term_key
from clintopics.tasks.phrases.rules import items, read_rules

Terms = Iterator[tuple[str, Concept]]

_FORMATS = (
    "CSV with a `term` column, scispaCy's knowledge-base JSONL, a MedTagger dictionary, "
    "or MRCONSO.RRF"
)


def read_lexicon(name: str) -> list[tuple[str, Concept]]:
    path = Path(name)
    readers = {".csv": _csv, ".tsv": _csv, ".jsonl": _knowledge_base, ".rrf": _umls}
    try:
        terms = list(readers.get(path.suffix.lower(), _medtagger)(path))
    except OSError as error:
        raise SettingsError(
            f"Cannot read the lexicon {error.filename}: {error.strerror}. Check phrases.lexicons."
        ) from None
    except UnicodeError:
        raise SettingsError(f"The lexicon {path} is not UTF-8. Save it as UTF-8.") from None
    if not terms:
        raise SettingsError(f"The lexicon {path} has no terms. phrases.lexicons takes {_FORMATS}.")
    return terms


def check_lexicon(name: str) -> None:
    for path in lexicon_files(name):
        if not path.is_file():
            raise SettingsError(f"The lexicon file {path} does not exist. Check phrases.lexicons.")


def lexicon_files(name: str) -> list[Path]:
    path = Path(name)
    return [path, _types_file(path)] if path.suffix.lower() == ".rrf" else [path]


def group_of(labels: list[str]) -> str | None:
    """Our group for the first known one of these UMLS types, UMLS groups or entity labels."""
    return next(filter(None, (_groups().get(label.strip().upper()) for label in labels)), None)


@cache
def _groups() -> dict[str, str]:
    listed = read_rules("groups").items()
    known = {label.upper(): group for group, labels in listed for label in items(labels)}
    return known | {group.upper(): group for group in GROUPS}


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig") as file:
        yield from ((n, line.rstrip("\n")) for n, line in enumerate(file, 1) if line.strip())


def _malformed(path: Path, line: int, expected: str) -> SettingsError:
    return SettingsError(f"Line {line} of the lexicon {path} is not {expected}. Mend or remove it.")


def _csv(path: Path) -> Terms:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header = file.readline()
        separator = max(",\t;", key=header.count)
        columns = [name.strip().lower() for name in next(csv.reader([header], delimiter=separator))]
        if "term" not in columns:
            raise SettingsError(
                f"The lexicon {path} needs a header with the column `term`, "
                "and may have `name`, `concept_id` and `group`."
            )
        for line, cells in enumerate(csv.reader(file, delimiter=separator), 2):
            row = defaultdict(str, zip(columns, map(str.strip, cells), strict=False))
            if not row["term"]:
                continue
            group = group_of([row["group"] or "other"])
            if group is None:
                raise _malformed(path, line, f"in one of the groups {', '.join(GROUPS)}")
            name = (row["name"] or row["term"]).lower()
            yield row["term"], Concept(name, row["concept_id"] or None, group)


def _knowledge_base(path: Path) -> Terms:
    for line, text in _lines(path):
        try:
            entity = json.loads(text)
            name, types = entity["canonical_name"], entity.get("types") or []
            concept = Concept(name.lower(), str(entity["concept_id"]), group_of(types) or "other")
            terms = [term.strip() for term in [name, *(entity.get("aliases") or [])]]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise _malformed(path, line, "JSON with concept_id and canonical_name") from None
        yield from ((term, concept) for term in terms)


def _medtagger(path: Path) -> Terms:
    """Lines of `token<TAB>token|source|concept|group`; the concept is a code or a name."""
    for line, text in _lines(path):
        if text.startswith(("#", "//")):
            continue
        fields = [field.strip() for field in text.split("|")]
        if len(fields) < 4:
            raise _malformed(
                path,
                line,
                "MedTagger's tokens|source|concept|group (a plain list is a .csv headed `term`)",
            )
        term, concept = " ".join(fields[0].split()), fields[2]
        named = concept and not re.search(r"\d{3}", concept)
        name = concept.replace("_", " ") if named else term
        group = group_of(re.split(r"[;:,_]+", fields[3])) or "other"
        yield term, Concept(name.lower(), concept or None, group)


def _types_file(concepts: Path) -> Path:
    return concepts.with_name("mrsty.rrf" if concepts.name.islower() else "MRSTY.RRF")


def _umls(path: Path) -> Terms:
    """English, unsuppressed terms of the clinical semantic types that are no ordinary words."""
    types: dict[str, list[str]] = defaultdict(list)
    for _, fields in _rrf_rows(_types_file(path), 4):
        if group_of([fields[1]]):
            types[fields[0]].append(fields[1])
    terms: dict[str, list[str]] = defaultdict(list)
    names: dict[str, str] = {}
    for _, fields in _rrf_rows(path, 17):
        cui, language, status, _, form, _, preferred = fields[:7]
        if language == "ENG" and fields[16] == "N" and cui in types:
            terms[cui].append(fields[14])
            if (status, form, preferred) == ("P", "PF", "Y"):
                names.setdefault(cui, fields[14])
    ordinary = {term_key(word) for word in items(read_rules("ordinary")["terms"])}
    for cui, spellings in terms.items():
        concept = Concept(
            names.get(cui, spellings[0]).lower(), cui, group_of(types[cui]) or "other"
        )
        for term in spellings:
            if (
                len(term) > 3
                and not re.search(r", |[(\[;]", term)
                and term_key(term) not in ordinary
            ):
                yield term, concept


def _rrf_rows(path: Path, width: int) -> Iterator[tuple[int, list[str]]]:
    for line, text in _lines(path):
        fields = text.split("|")
        if len(fields) < width:
            raise _malformed(path, line, "a row of that UMLS table (name MRCONSO.RRF only)")
        yield line, fields
