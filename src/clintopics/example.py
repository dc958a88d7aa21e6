"""The built-in example: synthetic notes, with planted topics and metadata vocabularies."""

import csv
import random
import re
import tomllib
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any

from clintopics.tasks.config.loading import DEFAULT_FILE
from clintopics.tasks.config.writing import commented_file
from clintopics.tasks.workspace.workspace import Workspace

NOTES = 1200
SETTINGS = {
    "input.metadata": ["setting", "services", "age", "sex"],
    "input.synthetic": True,
    "corpus.drop_templates": False,  # these notes are made of little else
    "tpm.topics": 11,
    "tpm.iterations": 200,
    "metrnn.topics": 11,
    "metrnn.hidden": 48,
    "metrnn.epochs": 6,
    "metrnn.learning_rate": 0.01,
    "tracking.experiment": "clintopics-demo",
}
_FIRST_DAY = date(2023, 1, 1)
_ELDERLY = 70


@dataclass(frozen=True)
class SyntheticNote:
    row: dict[str, str]  # as in the CSV file
    topics: list[str]  # the planted topics, the main one first


@cache
def planted() -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / "data/example.toml").read_text(encoding="utf-8"))


def generate(count: int = NOTES, *, seed: int = 0) -> list[SyntheticNote]:
    chance = random.Random(seed)
    notes: list[SyntheticNote] = []
    while len(notes) < count:
        patient = f"SYN-P{len(notes):05d}"
        main = chance.choice(list(planted()["topics"]))
        age = min(95, max(18, round(chance.gauss(planted()["topics"][main]["age"], 12))))
        sex = chance.choice("FM")
        for _ in range(min(chance.randint(1, 3), count - len(notes))):
            other = chance.choice([name for name in planted()["topics"] if name != main])
            topics = [main, other] if chance.random() < 0.5 else [main]
            row = {"note_id": f"SYN-N{len(notes):05d}", "patient_id": patient}
            notes.append(SyntheticNote(row | _visit(chance, topics, age, sex), topics))
    return notes


def write_notes(path: Path, notes: list[SyntheticNote]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(notes[0].row))
        writer.writeheader()
        writer.writerows(note.row for note in notes)


def prepare(workspace: Path) -> Path:
    """Writes the notes and their settings into the workspace; returns the settings file."""
    folder = Workspace(workspace.absolute()).private_folder("example")
    notes, config = folder / "synthetic-notes.csv", folder / DEFAULT_FILE
    write_notes(notes, generate())
    paths = {"input.paths": [notes], "workspace": workspace, "tracking.folder": "."}
    config.write_text(commented_file(SETTINGS | paths, folder), encoding="utf-8")
    return config


def _visit(chance: random.Random, topics: list[str], age: int, sex: str) -> dict[str, str]:
    truth = planted()
    setting = chance.choice(list(truth["settings"]))

    def fill(slot: re.Match[str], topic: dict[str, Any]) -> str:
        choices = topic[slot[1]]
        term: str = chance.choices(choices, [1 / rank for rank in range(2, len(choices) + 2)])[0]
        return term

    def write(heading: str, sentences: int) -> str:
        written = []
        for template in chance.sample(truth["templates"][heading], sentences):
            topic = truth["topics"][topics[-1] if chance.random() < 0.35 else topics[0]]
            sentence = re.sub(r"\{(\w+)\}", partial(fill, topic=topic), template)
            written.append(sentence[0].upper() + sentence[1:])
        return f"{heading}: {' '.join(written)}"

    circumstances = chance.sample(truth["settings"][setting]["sentences"], 2)
    circumstances += [chance.choice(truth["elderly"]["sentences"])] if age >= _ELDERLY else []
    person = "woman" if sex == "F" else "man"
    lines = [
        f"[**Name {chance.randint(1, 999)}**] is a {age}-year-old {person}. "
        + " ".join(circumstances),
        *(write(heading, chance.randint(3, 4)) for heading in truth["templates"]),
    ]
    return {
        "date": str(_FIRST_DAY + timedelta(days=chance.randrange(730))),
        "setting": setting,
        "services": "|".join(sorted(topics)),
        "age": str(age) if chance.random() > 0.02 else "",
        "sex": sex,
        "text": "\n".join(lines),
    }
