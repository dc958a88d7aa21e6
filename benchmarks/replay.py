"""Replays VAERS as a feed: 2000 to 2004 at once, then 2005 month by month.

    CLINTOPICS_DATA=... python benchmarks/replay.py FOLDER [KEY=VALUE...]

Each night is `clintopics run` in a process of its own, with Prefect and MLflow. It resumes.
The cold run has all the notes and a workspace of its own. Last, the feed's TPM is retrained.
"""

import json
import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import polars as pl
from corpora import data
from measuring import usage
from trials import Result, print_table, results

import clintopics
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.reading import Reading


@cache
def reports() -> pl.DataFrame:
    """With the month of 2005 in which each arrives, or 0."""
    notes = Reading(InputSettings(paths=[str(data("vaers"))])).notes()
    rows = [{"note_id": n.note_id, "date": n.date, "text": n.text, **n.metadata} for n in notes]
    day = pl.col("date")
    return pl.DataFrame(rows, infer_schema_length=None).with_columns(
        month=pl.when(day.dt.year() >= 2005).then(day.dt.month()).otherwise(0)
    )


def night(folder: Path, month: int, options: list[str]) -> Result:
    folder.mkdir(parents=True, exist_ok=True)
    feed = reports().filter(pl.col("month") <= month).drop("month")
    feed.write_parquet(folder / "feed.parquet")
    command = [sys.executable, "-m", "clintopics", "run", "feed.parquet", "--json", *options]
    with usage() as used:
        fields = f"--set=input.metadata={json.dumps(feed.columns[3:])}"
        printed = json.loads(subprocess.check_output([*command, fields], cwd=folder))
    run = clintopics.load(printed["path"])
    lineage, manifest = run.topic_lineage.filter(model="tpm"), run.manifest
    kept, earlier = lineage.filter(status="kept"), lineage.filter(pl.col("status") != "new")
    return {
        "status": printed["status"],
        "new notes": manifest["counts"]["new_for_phrases"] / len(feed),
        "seconds": used.seconds,
        "TPM ids kept": len(kept) / max(len(earlier), 1),
        "shared words": kept["shared_words"].mean() or 0,
        **{name: scores["valid_perplexity"] for name, scores in printed["metrics"].items()},
        "comparison key": manifest["models"]["tpm"]["comparison_keys"]["valid_perplexity"],
        "stages": manifest["seconds"],
    }


def main(folder: Path, assignments: list[str]) -> None:
    options = [f"--set={assignment}" for assignment in assignments]
    nights = {f"month {month}": partial(night, folder, month, options) for month in range(13)}
    nights["cold"] = partial(night, folder / "cold", 12, options)
    nights["TPM retrained"] = partial(night, folder, 12, [*options, "--cold", "--set=models=tpm"])
    found = results(folder / "nights", nights)
    if found["cold"]["comparison key"] != found["month 12"]["comparison key"]:
        sys.exit("The cold run has other validation words than the last night.")
    columns = [name for name, value in found["cold"].items() if isinstance(value, int | float)]
    print_table(
        ["", "status", *columns, "of the cold run's time"],
        (
            [
                name,
                one["status"],
                *(f"{one[c]:.4g}" if c in one else "" for c in columns),
                f"{share:.0%}",
            ]
            for name, one in found.items()
            for share in [one["seconds"] / found["cold"]["seconds"]]
        ),
    )


if __name__ == "__main__":
    if len(sys.argv) < 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
