"""Reads the lexicons that `phrases.lexicons` names. A file's suffix tells its format.

    .csv, .tsv    a table with the column `term`, and optionally `name`, `concept_id` and `group`
                  or OMOP's CONCEPT.csv, with CONCEPT_SYNONYM.csv beside it
    .jsonl        a knowledge base of scispaCy
    .rrf          MRCONSO.RRF of the UMLS, with MRSTY.RRF beside it, or RxNorm's RXNCONSO.RRF
    any other     a dictionary of MedTagger

The encoding, and a table's separator, are told by the same readers that ingest uses for notes.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from clintopics.schemas.errors import InputError, SettingsError
from clintopics.schemas.settings import InputSettings
from clintopics.schemas.tables import GROUPS
from clintopics.tasks.ingest.files import DAMAGE, InputFile
from clintopics.tasks.ingest.sources.delimited import CsvSource
from clintopics.tasks.phrases.rules import read_rules
from clintopics.tasks.phrases.spelling import english_words
from clintopics.tasks.phrases.terms import Concept, group_of, term_key, term_keys

Entry = tuple[str, Concept]  # a term as written, and what it stands for

_FORMATS = (
    "CSV with a `term` column, scispaCy's knowledge-base JSONL, a MedTagger dictionary, "
    "MRCONSO.RRF, RXNCONSO.RRF or OMOP's CONCEPT.csv"
)
_OMOP_GROUPS = {
    "Condition": "disorder",
    "Drug": "drug",
    "Procedure": "procedure",
    "Measurement": "procedure",
    "Device": "device",
    "Spec Anatomic Site": "anatomy",
}
_OMOP_ENGLISH = "4180186"
_COMMON_WORDS = 8000
_TABLE_COLUMNS = ("term", "name", "concept_id", "group")


def lexicon_files(name: str) -> list[Path]:
    """Returns the files of a lexicon: the one that is named, and any that belongs with it."""
    path = Path(name)
    reader = _reader(path)
    if reader is _read_umls:
        return [path, _semantic_types_file(path)]
    if reader is _read_omop and _synonyms_file(path).exists():
        return [path, _synonyms_file(path)]
    return [path]


def is_medtagger(name: str) -> bool:
    """Tells whether the lexicon is read as a dictionary of MedTagger."""
    return _reader(Path(name)) is _read_medtagger


def is_own_table(name: str) -> bool:
    """Tells whether the lexicon is a table of terms that the user chose one by one."""
    return _reader(Path(name)) is _read_table


def _reader(path: Path) -> Callable[[Path], Iterator[Entry]]:
    by_name = {"concept.csv": _read_omop, "rxnconso.rrf": _read_rxnorm}
    by_suffix = {
        ".csv": _read_table,
        ".tsv": _read_table,
        ".jsonl": _read_knowledge_base,
        ".rrf": _read_umls,
    }
    file = Path(path.name.lower().removesuffix(".gz"))
    return by_name.get(file.name) or by_suffix.get(file.suffix, _read_medtagger)


def check_lexicon(name: str) -> None:
    """Raises SettingsError if a file of the lexicon is missing. It reads none of them."""
    for path in lexicon_files(name):
        if not path.is_file():
            raise SettingsError(f"The lexicon file {path} does not exist. Check phrases.lexicons.")


def read_lexicon(name: str) -> list[Entry]:
    """Reads all terms of a lexicon. Raises SettingsError if it cannot, or if there are none."""
    path = Path(name)
    read = _reader(path)
    try:
        for file in lexicon_files(name):
            file.open("rb").close()  # to tell an unreadable file from a malformed one
        entries = list(read(path))
    except (InputError, UnicodeError, *DAMAGE):
        # Ingest's own messages would advise settings of `input`, which do not apply to a lexicon.
        raise SettingsError(
            f"The lexicon {path} mixes encodings, has a stray quote or is cut short. "
            "Save it again as UTF-8."
        ) from None
    except OSError as error:
        raise SettingsError(
            f"Cannot read the lexicon {error.filename}: {error.strerror}. Check phrases.lexicons."
        ) from None
    if not entries:
        raise SettingsError(f"The lexicon {path} has no terms. phrases.lexicons takes {_FORMATS}.")
    return entries


class _LexiconTable(CsvSource):
    """A CSV file whose rows may leave out their last cells."""

    pads_rows = True


def _read_table(path: Path) -> Iterator[Entry]:
    """Reads CSV or TSV. Only `term` is required, and the columns' names may be in any case."""
    # The reader recognises the header, and by it the separator, by the names that it is given.
    settings = InputSettings(text="term", metadata=list(_TABLE_COLUMNS[1:]), quoting="doubled")
    table = _LexiconTable(_input_file(path), settings)
    columns = [column for column in table.header if column.lower() in _TABLE_COLUMNS]
    if not any(column.lower() == "term" for column in columns):
        raise SettingsError(
            f"The lexicon {path} needs a header with the column `term`, "
            "and may have `name`, `concept_id` and `group`."
        )

    for number, (_, *cells) in enumerate(table.rows(columns), 2):
        row = dict.fromkeys(_TABLE_COLUMNS, "")
        for column, cell in zip(columns, cells, strict=True):
            row[column.lower()] = (cell or "").strip()
        if not row["term"]:
            continue
        group = group_of([row["group"] or "other"])
        if group is None:
            raise SettingsError(
                f"Line {number} of the lexicon {path}, counting from its header and "
                f"without blank lines, is not in one of the groups {', '.join(GROUPS)}. "
                "Mend or remove it."
            )
        name = row["name"] or row["term"]
        yield row["term"], Concept(name.lower(), row["concept_id"] or None, group)


def _read_knowledge_base(path: Path) -> Iterator[Entry]:
    """Reads lines of JSON with `concept_id`, `canonical_name`, and maybe `aliases` and `types`."""
    for number, line in _numbered_lines(path):
        try:
            entity = json.loads(line)
            name = entity["canonical_name"]
            aliases = entity.get("aliases") or []
            aliases = [aliases] if isinstance(aliases, str) else aliases
            group = group_of(entity.get("types") or []) or "other"
            concept = Concept(name.lower(), str(entity["concept_id"]), group)
            terms = [term.strip() for term in [name, *aliases]]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise _bad_line(path, number, "JSON with concept_id and canonical_name") from None
        for term in terms:
            yield term, concept


def _read_medtagger(path: Path) -> Iterator[Entry]:
    """Reads lines of `token<TAB>token|source|concept|group`, or of `tokens|concept|group`.

    The concept is a name, such as "chest_pain", or a code. A code is no wording to show, so the
    term is then its own name.
    """
    for number, line in _numbered_lines(path):
        if line.startswith(("#", "//")):
            continue
        fields = [field.strip() for field in line.split("|")]
        if len(fields) == 3:
            fields.insert(1, "")
        if len(fields) < 4:
            raise _bad_line(
                path,
                number,
                "MedTagger's tokens|source|concept|group (a plain list is a .csv headed `term`)",
            )
        tokens, _, concept_id, labels = fields[:4]
        term = " ".join(tokens.split())
        is_name = concept_id and not re.search(r"\d{3}|^\d+$", concept_id)
        name = concept_id.replace("_", " ") if is_name else term
        group = group_of(re.split(r"[;:,_]+", labels)) or "other"
        yield term, Concept(name.lower(), concept_id or None, group)


def _read_omop(path: Path) -> Iterator[Entry]:
    """Reads the standard, valid concepts of clinical domains, and their English synonyms."""
    concepts = {}
    columns = ["concept_id", "concept_name", "domain_id", "concept_class_id", "standard_concept"]
    for concept_id, name, domain, kind, standard, invalid in _omop_rows(
        path, [*columns, "invalid_reason"]
    ):
        group = _OMOP_GROUPS.get(domain)
        is_product = domain == "Drug" and kind != "Ingredient"  # a dose is added to a drug anyway
        if group and standard == "S" and not invalid and not is_product:
            concepts[concept_id] = Concept(name.lower(), f"OMOP:{concept_id}", group)
            if _is_as_written(name):
                yield name, concepts[concept_id]
    if _synonyms_file(path).exists():
        columns = ["concept_id", "concept_synonym_name", "language_concept_id"]
        for concept_id, synonym, language in _omop_rows(_synonyms_file(path), columns):
            if concept_id in concepts and language == _OMOP_ENGLISH and _is_as_written(synonym):
                yield synonym, concepts[concept_id]


def _omop_rows(path: Path, names: list[str]) -> Iterator[list[str]]:
    """Yields those cells of each row. Athena's own files have tabs, and quote nothing."""
    _, first_line = next(_numbered_lines(path), (0, ""))
    quoting = "none" if "\t" in first_line and '"' not in first_line else "doubled"
    settings = InputSettings.model_validate({"text": names[1], "quoting": quoting})
    table = _LexiconTable(_input_file(path), settings)
    by_name = {column.lower(): column for column in table.header}
    if not by_name.keys() >= set(names):
        raise SettingsError(f"OMOP's table {path} needs the columns {', '.join(names)}.")
    for _, *cells in table.rows([by_name[name] for name in names]):
        yield [(cell or "").strip() for cell in cells]


def _synonyms_file(concepts_file: Path) -> Path:
    ending = "_synonym" if concepts_file.name.islower() else "_SYNONYM"
    return concepts_file.with_name(concepts_file.name.replace(".", f"{ending}.", 1))


def _read_rxnorm(path: Path) -> Iterator[Entry]:
    """Reads RxNorm's ingredients and brand names. A brand of one ingredient takes its name."""
    names: dict[str, list[str]] = defaultdict(list)
    ingredient_of_brand: dict[str, set[str]] = defaultdict(set)
    for fields in _rrf_rows(path, width=17):
        rxcui, source, kind, term = fields[0], fields[11], fields[12], fields[14]
        if source != "RXNORM" or fields[16] not in ("N", ""):
            continue
        if kind in ("IN", "PIN", "MIN", "BN"):
            names[rxcui].append(term)
        elif kind == "SBDC" and (parts := re.fullmatch(r"(.+?) [\d.]+ .*\[(.+)\]", term)):
            ingredient_of_brand[parts[2].lower()].add("" if " / " in term else parts[1].lower())
    english = english_words()
    salts = term_keys(read_rules("grammar")["salts"])
    for rxcui, (term, *_) in names.items():
        ingredients = ingredient_of_brand.get(term.lower(), set())
        name = next(iter(ingredients)) if len(ingredients) == 1 else ""
        ingredient, _, last_word = name.rpartition(" ")
        name = ingredient if ingredient and term_key(last_word) in salts else name
        is_everyday_word = english.get(term.lower(), len(english)) < _COMMON_WORDS  # "Today"
        if _is_as_written(term) and not is_everyday_word:
            yield term, Concept(name or term.lower(), f"RXNORM:{rxcui}", "drug")


def _is_as_written(term: str) -> bool:
    """No note writes "Fracture, open" or "Cough (finding)", and short terms collide."""
    return len(term) > 3 and not re.search(r", |[(\[;]", term)


def _read_umls(path: Path) -> Iterator[Entry]:
    """Reads the English, unsuppressed terms of the UMLS that have a clinical semantic type."""
    group_by_cui = _read_umls_groups(_semantic_types_file(path))
    terms_by_cui: dict[str, list[str]] = defaultdict(list)
    preferred_names: dict[str, str] = {}
    for fields in _rrf_rows(path, width=17):
        cui, language, term_status, _, string_type, _, is_preferred = fields[:7]
        term = fields[14]
        suppressed = fields[16] != "N"
        if language != "ENG" or suppressed or cui not in group_by_cui:
            continue
        terms_by_cui[cui].append(term)
        if term_status == "P" and string_type == "PF" and is_preferred == "Y":
            preferred_names.setdefault(cui, term)

    ordinary_words = term_keys(read_rules("ordinary")["terms"])
    for cui, terms in terms_by_cui.items():
        name = preferred_names.get(cui, terms[0])
        concept = Concept(name.lower(), cui, group_by_cui[cui])
        for term in terms:
            if _is_as_written(term) and term_key(term) not in ordinary_words:
                yield term, concept


def _read_umls_groups(path: Path) -> dict[str, str]:
    """Reads from MRSTY.RRF the group of each concept's first clinical semantic type."""
    group_by_cui: dict[str, str] = {}
    for fields in _rrf_rows(path, width=4):
        cui, semantic_type = fields[:2]
        group = group_of([semantic_type])
        if group:
            group_by_cui.setdefault(cui, group)
    return group_by_cui


def _semantic_types_file(concepts_file: Path) -> Path:
    name = "mrsty.rrf" if concepts_file.name.islower() else "MRSTY.RRF"
    return concepts_file.with_name(name)


def _rrf_rows(path: Path, *, width: int) -> Iterator[list[str]]:
    """Yields the fields of each row of a UMLS table, which must have at least `width` of them."""
    for number, line in _numbered_lines(path):
        fields = line.split("|")
        if len(fields) < width:
            raise _bad_line(path, number, "a row of that UMLS table (name MRCONSO.RRF only)")
        yield fields


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, with its number in the file."""
    for number, line in enumerate(_LexiconTable(_input_file(path), InputSettings()).lines(), 1):
        if line.strip():
            yield number, line.rstrip("\r\n")


def _input_file(path: Path) -> InputFile:
    return InputFile(path, root=path.parent, named=True)


def _bad_line(path: Path, number: int, expected: str) -> SettingsError:
    return SettingsError(
        f"Line {number} of the lexicon {path} is not {expected}. Mend or remove it."
    )
