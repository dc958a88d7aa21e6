"""Makes a tiny workspace of the synthetic example, for later versions' tests to open.

    python scripts/stored_workspace.py tests/stored/format-N

It is built in a fixed temporary folder, so that it records no path of your own.
"""

import os
import shutil
import sys
from pathlib import Path

import polars as pl

import clintopics
from clintopics import example
from clintopics.models.hyperparameters import HYPERPARAMETERS

SMALL = {"topics": 3, "iterations": 20, "start_iterations": 20, "hidden": 4, "epochs": 1}
SETTINGS = {
    "models": list(HYPERPARAMETERS),
    "input.metadata": ["setting", "services", "age"],
    "input.synthetic": True,
    "corpus.max_words": 50,
    "corpus.drop_templates": False,
    "threads": 1,
} | {
    f"{name}.{option.name}": SMALL[option.name]
    for name, kind in HYPERPARAMETERS.items()
    for option in kind.options()
    if option.name in SMALL
}


def main(target: Path) -> None:
    scratch = Path("/tmp/clintopics-stored")
    scratch.mkdir()
    os.chdir(scratch)
    notes = pl.DataFrame([note.row for note in example.generate(110)])
    notes.write_csv("notes.csv")
    run = clintopics.run("notes.csv", settings=SETTINGS)
    stored = shutil.ignore_patterns("cache", "staging", "handover", "*.lock")
    shutil.copytree("workspace", target / "workspace", symlinks=True, ignore=stored)
    notes.head(5).write_csv(target / "new-notes.csv")
    run.score(target / "new-notes.csv").by_row().write_csv(target / "scores.csv")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
