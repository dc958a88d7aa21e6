"""A seeded syncope topic over three nights of VAERS, and the audit of flipped sexes.

    CLINTOPICS_DATA=... python benchmarks/steering.py FOLDER YEAR [seeds|audit]

The notes are those of YEAR and the next. The last two months arrive one night at a time.
"""

import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
from corpora import data
from sklearn.metrics import average_precision_score
from topic_quality import meddra_terms

import clintopics
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.reading import Reading

SEEDS = {"Syncope": ["syncope", "loss of consciousness"]}
SYNCOPE = ["Syncope", "Syncope vasovagal", "Loss of consciousness"]
FLIPPED = 0.05
# A note gives the sex away if it has a word of that sex, and none of the other.
WORDS_OF = {"F": "she|her|female|woman|girl", "M": "he|his|him|male|man|boy"}


def reports(year: int) -> pl.DataFrame:
    paths = [str(data(f"vaers/{one}VAERSData.zip")) for one in (year, year + 1)]
    notes = Reading(InputSettings(paths=paths)).notes()
    rows = [{"note_id": n.note_id, "date": n.date, "text": n.text, **n.metadata} for n in notes]
    return pl.DataFrame(rows, infer_schema_length=None)


def night(folder: Path, notes: pl.DataFrame, settings: dict[str, object]) -> clintopics.Run:
    folder.mkdir(parents=True, exist_ok=True)
    notes.write_parquet(folder / "notes.parquet")
    common = {"input.metadata": ["age", "sex", "vaccine"], "tracking.folder": folder}
    workspace = folder / "workspace"
    return clintopics.run(folder / "notes.parquet", settings=common | settings, workspace=workspace)


def held_out(run: clintopics.Run) -> pl.DataFrame:
    return run.corpus.filter(pl.col("split").is_in(["valid", "test"])).select("note_id")


def seeds(folder: Path, year: int) -> None:
    notes = reports(year)
    coded = meddra_terms(year).filter(pl.col("label").is_in(SYNCOPE))["note_id"]
    for month in (10, 11, 12):
        arrived = notes.filter(
            (pl.col("date").dt.year() == year) | (pl.col("date").dt.month() <= month)
        )
        run = night(
            folder / "seeds", arrived, {"models": ["tpm"], "tpm.topics": 50, "tpm.seeds": SEEDS}
        )
        topic = run.topics.filter("seeded").row(0, named=True)
        shares = run.note_topics.filter(topic_id=topic["topic_id"]).join(
            held_out(run), on="note_id"
        )
        precision = average_precision_score(
            shares["note_id"].is_in(coded.implode()), shares["weight"]
        )
        words = run.topic_terms.filter(topic_id=topic["topic_id"], kind="word")["term"].head(8)
        start = run.manifest["models"]["tpm"]["start"]
        print(
            f"{run.status}, {start}: id {topic['topic_id']}, AP {precision:.3f}; {', '.join(words)}"
        )


def audit(folder: Path, year: int) -> None:
    notes = reports(year)
    if not (folder / "audit/workspace/latest").exists():
        night(folder / "audit", notes, {"models": ["metrnn"], "metrnn.topics": 50})
    run = clintopics.load(folder / "audit/workspace")
    notes = notes.join(held_out(run), on="note_id").filter(pl.col("sex").is_in(list(WORDS_OF)))
    says = {
        sex: pl.col("text").str.contains(rf"(?i)\b({words})\b") for sex, words in WORDS_OF.items()
    }
    is_female = pl.col("sex") == "F"
    notes = notes.with_columns(
        gives_away=(says["F"] != says["M"]) & (says["F"] == is_female),
        contradicts=(says["F"] != says["M"]) & (says["F"] != is_female),
        flipped=np.random.default_rng(0).random(len(notes)) < FLIPPED,
    )
    planted = notes.with_columns(
        sex=pl.when(is_female != pl.col("flipped")).then(pl.lit("F")).otherwise(pl.lit("M"))
    )
    found = run.score(planted, audit="sex").audit.join(notes, on="note_id")
    kinds = found.group_by("flipped", "gives_away", "contradicts")
    print(kinds.agg(notes=pl.len(), listed=pl.sum("implausible")).sort(pl.all()))


if __name__ == "__main__":
    if len(sys.argv) < 3 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    for part in sys.argv[3:] or ["seeds", "audit"]:
        {"seeds": seeds, "audit": audit}[part](Path(sys.argv[1]).absolute(), int(sys.argv[2]))
