"""TPM on 100,000 and a million notes through `clintopics run`: cold, and on two warm nights.

    CLINTOPICS_DATA=... python benchmarks/scale.py FOLDER [NOTES...]

Each note is a VAERS report with its metadata, in which half of the sentences are replaced by those
of other reports, and which ends in an invented rare word. Each night adds 0.5% of new notes. They
come from the reports of 2005, which the cold run lacks, and so bring new themes. The second night
also shuffles the rows. It resumes.
"""

import os
import sys
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from nights import run_command, vaers_reports
from trials import Result, print_table, results

SIZES = 100_000, 1_000_000
NEW_SHARE = 0.005
NIGHTS = "Cold", "Night", "Shuffled night"
FIRST_DAY = date(2020, 1, 1)
DAYS = 2000  # over which the notes of the cold run are spread
SETTINGS = """
models = ["tpm"]
[input]
paths = ["feed.parquet"]
metadata = ["age", "sex", "vaccine"]
[tpm]
topics = 100
"""


def invented_notes(count: int, size: int) -> pl.DataFrame:
    """Returns `count` notes in the order of their dates, of which `size` take `DAYS`."""
    generator = np.random.default_rng(0)
    reports = vaers_reports().sort("month", maintain_order=True)
    earlier = len(reports.filter(month=0))
    reports = reports.select("text", "age", "sex", "vaccine")
    reports = reports.with_columns(pl.col("text").str.extract_all(r"(?s).+?(?:\.\s+|$)"))
    all_sentences = reports["text"].explode()

    old_rows = generator.integers(earlier, size=size)
    new_rows = generator.integers(earlier, len(reports), size=count - size)
    notes = reports[np.append(old_rows, new_rows)].with_row_index("note_id")
    own = notes.select("note_id", "text").explode("text")
    others = all_sentences.gather(generator.integers(len(all_sentences), size=len(own)))
    is_replaced = pl.Series(generator.random(len(own)) < 0.5)
    sentences = own.with_columns(text=pl.when(is_replaced).then(others).otherwise("text"))
    texts = sentences.group_by("note_id", maintain_order=True).agg(pl.col("text").str.join(" "))

    # Ranks by Zipf's law, so that the vocabulary keeps growing.
    ranks = pl.Series((10 ** generator.uniform(2, 7, count)).astype(np.int64)).cast(pl.String)
    rare_words = "zq" + ranks.str.replace_many(list("0123456789"), list("bcdfghklmn"))
    days = pl.duration(days=pl.col("note_id").cast(pl.Int64) * DAYS // size)
    return notes.with_columns(text=texts["text"] + " " + rare_words, date=pl.lit(FIRST_DAY) + days)


def write_feed(folder: Path, size: int, night: int) -> None:
    new = round(NEW_SHARE * size)
    notes = invented_notes(size + (len(NIGHTS) - 1) * new, size).head(size + night * new)
    if NIGHTS[night] == "Shuffled night":
        notes = notes.sample(fraction=1, shuffle=True, seed=0)
    folder.mkdir(parents=True, exist_ok=True)
    notes.write_parquet(folder / "feed.parquet", row_group_size=50_000)
    (folder / "clintopics.toml").write_text(SETTINGS, encoding="utf-8")


def run_night(folder: Path, size: int, night: int) -> Result:
    write_feed(folder, size, night)
    return run_command(sys.executable, folder, "run")


def main(folder: Path, sizes: list[int]) -> None:
    trials = {
        f"{name}, {size:,}": partial(run_night, folder / str(size), size, night)
        for size in sizes
        for night, name in enumerate(NIGHTS)
    }
    found = results(folder / "results", trials)

    columns = {}
    for name, result in found.items():
        stages = result["manifest"]["seconds"]
        columns[name] = {
            **{stage: f"{seconds:.1f}" for stage, seconds in stages.items()},
            "the rest": f"{result['seconds'] - sum(stages.values()):.1f}",
            "seconds": f"{result['seconds']:.0f}",
            "GB": f"{result['gigabytes']:.1f}",
            "status": result["status"],
        }
    rows = next(iter(columns.values()))
    print_table(["", *columns], ([row, *(one[row] for one in columns.values())] for row in rows))


if __name__ == "__main__":
    if len(sys.argv) < 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute(), list(map(int, sys.argv[2:] or SIZES)))
