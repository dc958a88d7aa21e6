"""Records the golden tables, which tests/test_golden.py compares every later version with.

    python scripts/golden_tables.py [TABLE...]

Name a new table to record that alone. Record all only when results change on purpose, and commit
the tables alone, saying why.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import polars as pl

import clintopics

GOLDEN = Path(__file__).absolute().parents[1] / "tests/golden"
NIGHTS = {"cold": 220, "warm": 240}  # how many of the notes each night reads


def read_notes(night: str) -> pl.DataFrame:
    """Returns the synthetic notes that one night reads."""
    return pl.read_csv(GOLDEN / "notes.csv.gz", infer_schema=False).head(NIGHTS[night])


def repeatable_table(run: clintopics.Run, name: str) -> pl.DataFrame:
    """Returns a table without the ids, paths and speeds that differ between equal runs."""
    table = run.scan(name).drop("run_id", "previous_run_id", "scored_in", "source", strict=False)
    if name == "metrics":
        table = table.filter(~pl.col("metric").str.contains("second"))
    return table.collect()


def record(night: str, tables: list[str]) -> None:
    """Runs one night in the working directory, and replaces those golden tables, or else all."""
    read_notes(night).write_csv("notes.csv")
    run = clintopics.run("notes.csv", config="clintopics.toml")
    for name in tables or run.tables:
        file = GOLDEN / night / f"{name}.parquet"
        repeatable_table(run, name).write_parquet(file)
        print(f"wrote {file}")


def main() -> None:
    """Records a cold night and the warm night after it."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(GOLDEN / "clintopics.toml", folder)
        os.chdir(folder)
        for night in NIGHTS:
            record(night, sys.argv[1:])


if __name__ == "__main__":
    main()
