"""A text stage that gives other results must get another version in tasks/versions.py.

Each version is listed here with a digest of what the stage gave under it. When a test fails, change
the version there, and add a line here. Never change the digest of a version that was released.
"""

import gzip
import json
import tomllib
from importlib.resources import files
from pathlib import Path

import polars as pl
import pytest

from clintopics.schemas.settings import CleanSettings, PhrasesSettings
from clintopics.tasks import versions
from clintopics.tasks.phrases.extractor import Extractor
from clintopics.tasks.text.placeholders import Placeholders
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.digests import digest, file_digest

RESULTS = {
    ("CLEAN", "8d47682c"): "9fd905451977a064",
    ("english", "99aa6a4e"): "3b569080e1792638",
    ("clinical", "e13235d5"): "ff11a884ca00bfaa",
    ("PHRASES", "7155d008"): "a6208f8a038a051e",
    ("LEXICON", "717683db"): "fa056472ab9a215c",
    ("CORPUS", "a8a2ccc5"): "bd2f787266943b50",
    ("CORPUS", "7e3ee2e1"): "2b6f1db9fd433adb",
    ("CORPUS", "54b59e94"): "2b6f1db9fd433adb",
    ("CLEAN", "2"): "411b0752babd8a9f",
    ("PHRASES", "2"): "03b18b57dc598529",
    ("PHRASES", "3"): "03b18b57dc598529",
    ("LEXICON", "2"): "6a915515da1037bd",
}
TASKS = Path(files("clintopics.tasks"))
AWKWARD_NOTES = [
    "HPI: [**Name 12**], 61 y/o with Crohn’s disease, seen by ___ on <DATE> for follow-up.\n"
    "Denies chest pain, SOB or fever. Possible left lower lobe pneumonia; r/o PE.\n"
    "FAMILY HISTORY: Mother had breast cancer.\nPMH: h/o MI, s/p CABG, type 2 diabetes.",
    "MEDICATIONS:,1. Lasix 40 mg p.o. b.i.d.,2. metformin 1,000 mg,ALLERGIES: penicillin",
    "Seen 15Mar04 for diarhea. Return if worse. Rash (-). On Tobradex.",
    "Thoracic outlet syndrome (TOS) was ruled out. TOS is unlikely, but oedema of both ankles "
    "persists. No change in the 2.5-cm café-au-lait spot. CT of the abdomen was negative for "
    "appendicitis.",
]


@pytest.fixture(scope="module")
def notes():
    golden = pl.read_csv(Path(__file__).parent / "golden/notes.csv.gz")
    return [*AWKWARD_NOTES, *golden["text"].head(40)]


def content(file):
    """Of a data file, without its comments and blank lines."""
    if file.suffix == ".toml":
        return json.dumps(tomllib.loads(file.read_text("utf-8")))
    if file.suffix == ".safetensors":
        return file_digest(file)
    data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    return "\n".join(line for line in data.decode().splitlines() if line and line[0] != "#")


def check(name, version, *results):
    found = digest(*results)
    assert RESULTS.get((name, version[:8])) == found, (
        f"The results of {name} changed. Change it in tasks/versions.py, and add this line to "
        f'RESULTS: ("{name}", "{version[:8]}"): "{found}",'
    )


def placeholder_patterns():
    return content(TASKS / "text/data/placeholders.txt")


def test_cleaning(notes):
    blanked = list(map(Placeholders().blank, notes))
    words = WordFinder(CleanSettings(stopwords=[])).table(blanked)
    columns = words.select("note", "start", "end", "opens", "word", "spelling", "stop")
    check("CLEAN", versions.CLEAN[0], placeholder_patterns(), *blanked, repr(columns.rows()))


@pytest.mark.parametrize("name", versions.STOP_LISTS)
def test_the_stop_lists(name):
    check(name, versions.STOP_LISTS[name], content(TASKS / f"text/data/{name}.txt"))


def test_phrase_extraction(notes):
    extractor = Extractor(PhrasesSettings())
    placeholders = Placeholders()
    found = [extractor.extract(note, placeholders.blank(note)) for note in notes]
    results = [json.dumps([one.mentions, one.sections], sort_keys=True) for one in found]
    check("PHRASES", versions.PHRASES, placeholder_patterns(), *results)


def test_the_corpus(stages, write_csv, notes):
    rows = [{"patient_id": n // 2, "text": note} for n, note in enumerate(notes)]
    rows.append({"patient_id": 0, "text": f"{notes[0]} Improving."})
    settings = {"corpus.min_patients": 2, "corpus.template_patients": 5}
    run = stages(settings | {"input.paths": write_csv(rows)}, until="corpus")
    tables = [run.scan(name).drop("run_id").collect() for name in ("boilerplate", "corpus")]
    assert set(tables[0]["kind"]) == {"template", "copied"}
    # The corpus also follows from the earlier stages, so their versions count too.
    version = digest(*versions.CORPUS, *versions.CLEAN, versions.PHRASES, versions.LEXICON)
    check("CORPUS", version, *(repr(table.rows()) for table in tables))


def test_the_lexicon_and_rules():
    data = sorted(file for file in (TASKS / "phrases/data").rglob("*") if file.is_file())
    check("LEXICON", versions.LEXICON, *map(content, data))
