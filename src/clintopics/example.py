"""Generates the built-in example: synthetic notes, with planted topics and metadata vocabularies.

A patient has a main topic, and one to three notes. A note fills the slots of template sentences,
such as "History of {disorder}.", with the terms of its topics. It also has sentences that depend
only on its care setting and on the patient's age. All of these stand in data/example.toml.

The notes of a seed depend on the order of the random draws, and tests rely on those notes.
"""

import csv
import random
import re
import tomllib
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from importlib.resources import files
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
    "tpm.topics": 8,  # as many as are planted
    "metrnn.topics": 8,
    "metrnn.hidden": 48,
    "metrnn.epochs": 6,
    "metrnn.learning_rate": 0.01,
    "tracking.experiment": "clintopics-demo",
}

_FIRST_DAY = date(2023, 1, 1)
_DAYS = 730
_YOUNGEST = 18
_OLDEST = 95
_AGE_DEVIATION = 12  # around the mean age of the patient's main topic
_ELDERLY = 70
_MISSING_AGE_SHARE = 0.02
_TWO_TOPICS_SHARE = 0.5  # of the notes
_SECOND_TOPIC_SHARE = 0.35  # of the sentences of a note with two topics
_SLOT = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class SyntheticNote:
    """One generated note, with the truth about it."""

    row: dict[str, str]  # as in the CSV file
    topics: list[str]  # the planted topics, the main one first


@dataclass(frozen=True)
class _Patient:
    patient_id: str
    main_topic: str
    age: int
    sex: str


@cache
def planted() -> dict[str, Any]:
    """Returns the truth that the notes are made from: templates, topics and care settings."""
    return tomllib.loads(files("clintopics").joinpath("data/example.toml").read_text("utf-8"))


def generate(count: int = NOTES, *, seed: int = 0) -> list[SyntheticNote]:
    """Returns `count` synthetic notes, which are always the same for a seed."""
    rng = random.Random(seed)
    notes: list[SyntheticNote] = []
    while len(notes) < count:
        patient = _draw_patient(rng, f"SYN-P{len(notes):05d}")
        visits = min(rng.randint(1, 3), count - len(notes))
        for _ in range(visits):
            notes.append(_draw_note(rng, f"SYN-N{len(notes):05d}", patient))
    return notes


def write_notes(path: Path, notes: list[SyntheticNote]) -> None:
    """Writes the notes as a CSV file, without their planted topics."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(notes[0].row))
        writer.writeheader()
        writer.writerows(note.row for note in notes)


def write_example(workspace: Path) -> Path:
    """Writes the notes and their settings into the workspace, and returns the settings file."""
    folder = Workspace(workspace.absolute()).private_folder("example")
    notes = folder / "synthetic-notes.csv"
    write_notes(notes, generate())

    config = folder / DEFAULT_FILE
    paths = {"input.paths": [notes], "workspace": workspace, "tracking.folder": "."}
    config.write_text(commented_file(SETTINGS | paths, folder), encoding="utf-8")
    return config


def _draw_patient(rng: random.Random, patient_id: str) -> _Patient:
    topics = planted()["topics"]
    main_topic = rng.choice(list(topics))
    age = round(rng.gauss(topics[main_topic]["age"], _AGE_DEVIATION))
    age = min(max(age, _YOUNGEST), _OLDEST)
    sex = rng.choice("FM")
    return _Patient(patient_id, main_topic, age, sex)


def _draw_note(rng: random.Random, note_id: str, patient: _Patient) -> SyntheticNote:
    topics = _draw_topics(rng, patient)
    care_setting = rng.choice(list(planted()["settings"]))

    lines = [_draw_opening(rng, patient, care_setting)]
    for heading in planted()["templates"]:
        lines.append(_draw_section(rng, heading, topics))

    day = _FIRST_DAY + timedelta(days=rng.randrange(_DAYS))
    age_is_recorded = rng.random() > _MISSING_AGE_SHARE
    row = {
        "note_id": note_id,
        "patient_id": patient.patient_id,
        "date": str(day),
        "setting": care_setting,
        "services": "|".join(sorted(topics)),
        "age": str(patient.age) if age_is_recorded else "",
        "sex": patient.sex,
        "text": "\n".join(lines),
    }
    return SyntheticNote(row, topics)


def _draw_topics(rng: random.Random, patient: _Patient) -> list[str]:
    """Returns the patient's main topic, and for some notes a second one."""
    others = [topic for topic in planted()["topics"] if topic != patient.main_topic]
    second_topic = rng.choice(others)
    if rng.random() < _TWO_TOPICS_SHARE:
        return [patient.main_topic, second_topic]
    return [patient.main_topic]


def _draw_opening(rng: random.Random, patient: _Patient, care_setting: str) -> str:
    """Returns a note's first line, which depends on its metadata and not on its topics."""
    sentences = rng.sample(planted()["settings"][care_setting]["sentences"], 2)
    if patient.age >= _ELDERLY:
        sentences.append(rng.choice(planted()["elderly"]["sentences"]))
    name = f"[**Name {rng.randint(1, 999)}**]"  # as de-identification leaves it
    person = "woman" if patient.sex == "F" else "man"
    return f"{name} is a {patient.age}-year-old {person}. {' '.join(sentences)}"


def _draw_section(rng: random.Random, heading: str, topics: list[str]) -> str:
    """Returns a heading and three or four sentences, each of them about one of the topics."""
    length = rng.randint(3, 4)
    sentences = []
    for template in rng.sample(planted()["templates"][heading], length):
        topic = topics[-1] if rng.random() < _SECOND_TOPIC_SHARE else topics[0]
        sentences.append(_fill_template(rng, template, topic))
    return f"{heading}: {' '.join(sentences)}"


def _fill_template(rng: random.Random, template: str, topic: str) -> str:
    """Fills each slot with one of the topic's terms of that kind. Earlier terms are likelier."""

    def draw_term(slot: re.Match[str]) -> str:
        terms: list[str] = planted()["topics"][topic][slot[1]]
        weights = [1 / (position + 2) for position in range(len(terms))]
        return rng.choices(terms, weights)[0]

    sentence = _SLOT.sub(draw_term, template)
    return sentence[0].upper() + sentence[1:]
