"""How fast the input is read, from the command's start, beside another installation and Polars.

    CLINTOPICS_DATA=... python benchmarks/reading.py FOLDER [OTHER/bin/clintopics]

It writes 1 GB of CSV and of JSON Lines into FOLDER, with notes as long as MTSamples', and a CSV of
notes as short as VAERS'. It times `run --until ingest` on each, and resumes where it stopped.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import cycle
from pathlib import Path

from corpora import data

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.reading import Reading

SIZE = 1_000_000_000
CORPORA = {"long": "mtsamples/mtsamples.csv.gz", "short": "vaers"}
COLUMNS = ["note_id", "patient_id", "date", "unit", "age", "text"]
OURS = str(Path(sys.executable).with_name("clintopics"))


def rows(corpus: str) -> Iterator[list[object]]:
    """Yields real texts without end, each made distinct by its number."""
    reading = Reading(InputSettings(paths=[str(data(CORPORA[corpus]))], metadata=[]))
    texts = [note.text for note in reading.notes()]
    for number, text in enumerate(cycle(texts)):
        day = date(2015, 1, 1) + timedelta(number % 3650)
        yield [
            f"n{number}",
            f"p{number // 5}",
            str(day),
            f"unit {number % 30}",
            number % 90,
            f"{text} {number}",
        ]


def write(file: Path) -> None:
    unfinished = file.with_suffix(".unfinished")
    with unfinished.open("w", encoding="utf-8", newline="") as stream:
        table = csv.writer(stream)
        size = table.writerow(COLUMNS) if file.suffix == ".csv" else 0
        for row in rows(file.stem):
            if file.suffix == ".csv":
                size += table.writerow(row)
            else:
                size += stream.write(json.dumps(dict(zip(COLUMNS, row, strict=True))) + "\n")
            if size >= SIZE:
                break
    unfinished.rename(file)


def measure(command: list[str], folder: Path) -> str:
    """Returns the command's seconds, and the peak memory of its largest process."""
    started = time.monotonic()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return f"{time.monotonic() - started:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB"


def commands(file: Path, other: str | None) -> dict[str, list[str]]:
    ingest = ["run", str(file), "--until", "ingest", "--set", 'input.metadata=["unit", "age"]']
    read = "read_csv" if file.suffix == ".csv" else "read_ndjson"
    return {
        "Polars": [sys.executable, "-c", f"import polars; polars.{read}({str(file)!r})"],
        "ours": [OURS, *ingest],
        "ours, unchanged": [OURS, *ingest],
        **({"other": [other, *ingest]} if other else {}),
    }


def main(folder: Path, other: str | None = None) -> None:
    folder.mkdir(exist_ok=True)
    saved = folder / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for name in ("long.csv", "long.jsonl", "short.csv"):
        file = folder / name
        if not file.exists():
            write(file)
        for who, command in commands(file, other).items():
            if f"{name}, {who}" not in results:
                if "unchanged" not in who:
                    shutil.rmtree(folder / "workspace", ignore_errors=True)
                results[f"{name}, {who}"] = measure(command, folder)
                saved.write_text(json.dumps(results))
            print(f"{name}, {who}: {results[f'{name}, {who}']}", flush=True)
    for program in filter(None, (OURS, other)):
        print(
            f"{program} preview VAERS: {measure([program, 'preview', str(data('vaers'))], folder)}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), *sys.argv[2:])
