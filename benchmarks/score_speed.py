"""How long `run.score` takes for one note, once the run has been loaded.

    CLINTOPICS_DATA=... python benchmarks/score_speed.py WORKSPACE

WORKSPACE holds a run on MTSamples, such as that of mtsamples.py. Each note is scored alone, as a
frame of one row, and `by_row` is included. The time grows with a note's length, so notes of three
lengths are timed: the first 50 words of a report, its first 150, and whole reports.
"""

import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from corpora import data

import clintopics

NOTES = 100
LENGTHS = {"50 words": 50, "150 words": 150, "whole reports": None}


def milliseconds(run: clintopics.Run, note: pl.DataFrame) -> float:
    """Scores one note, and returns how long that took."""
    started = time.perf_counter()
    run.score(note).by_row()
    return 1000 * (time.perf_counter() - started)


def main(workspace: Path) -> None:
    """Prints the time of the first call, and those of the later ones."""
    logging.getLogger("clintopics").setLevel(logging.ERROR)
    reports = pl.read_csv(data("mtsamples/mtsamples.csv.gz"), infer_schema=False)
    reports = reports.filter(pl.col("transcription").str.len_chars() > 0).sample(NOTES, seed=0)
    run = clintopics.load(workspace)
    print(f"{', '.join(run.manifest['models'])}; {len(run.vocabulary):,} words in the vocabulary")
    print(f"first call: {milliseconds(run, reports.head(1)) / 1000:.1f} s")

    for name, length in LENGTHS.items():
        words = pl.col("transcription").str.split(" ")
        words = words.list.head(length) if length else words
        notes = reports.with_columns(words.list.join(" "))
        times = [milliseconds(run, note) for note in notes.iter_slices(1)]
        median_words = reports.select(words.list.len().median()).item()
        print(
            f"{name} (median {median_words:.0f}): median {np.median(times):.0f} ms, "
            f"90th percentile {np.quantile(times, 0.9):.0f} ms"
        )


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
