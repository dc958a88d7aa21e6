"""Stores a small project of synthetic notes, for the tests of later versions to open.

    python scripts/stored_workspace.py tests/stored/release-COMMIT

It holds the workspace with its caches, the settings and their files, the MLflow model, and the
scores of a few new notes. It is built in a fixed temporary folder, so that it records no path of
your own.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import polars as pl

import clintopics
from clintopics import example

SCRATCH = Path("/tmp/clintopics-stored")
FIRST_NIGHT = 400  # notes; with far fewer, the gate has too few validation notes to go by
SECOND_NIGHT = 440
USER_FILES = {
    "stopwords.txt": "clinic\nreviewed\n",
    "lexicon.csv": "term\nblood pressure log\nwalking frame\n",
    "clintopics.toml": """\
threads = 1
input = {paths = "notes.csv", metadata = ["setting", "services", "age"], synthetic = true}
clean = {stopwords = ["english", "clinical", "stopwords.txt"], placeholders = ['WARD-\\d+']}
phrases = {lexicons = "lexicon.csv"}
corpus = {drop_templates = false}
tpm = {topics = 11, iterations = 40, start_iterations = 20}
metrnn = {topics = 4, hidden = 8, epochs = 2, start_iterations = 20}
""",
}


def main(target: Path) -> None:
    """Runs one night in the temporary folder, and copies what it stored to `target`."""
    SCRATCH.mkdir()
    os.chdir(SCRATCH)
    for name, content in USER_FILES.items():
        Path(name).write_text(content, encoding="utf-8")
    notes = pl.DataFrame([note.row for note in example.generate(SECOND_NIGHT)])
    notes.head(FIRST_NIGHT).write_csv("notes.csv")
    run = clintopics.run()

    transient = shutil.ignore_patterns("staging", "handover", "*.lock", "__pycache__")
    shutil.copytree("workspace", target / "workspace", symlinks=True, ignore=transient)
    (model,) = Path("mlruns").glob("**/MLmodel")
    shutil.copytree(model.parent, target / "mlflow-model", ignore=transient)
    # MLflow records where the model's script was installed, and reads only its name.
    description = re.sub(r"(?<=model_code_path: ).*/", "", model.read_text("utf-8"))
    (target / "mlflow-model/MLmodel").write_text(description, encoding="utf-8")
    for name in USER_FILES:
        shutil.copy(name, target)
    notes.write_parquet(target / "next-night.parquet")
    notes.tail(5).write_csv(target / "new-notes.csv")
    run.score(target / "new-notes.csv").by_row().write_csv(target / "scores.csv")
    shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
