"""Replays VAERS as a feed: 2000 to 2004 at once, then 2005 month by month.

    CLINTOPICS_DATA=... python benchmarks/replay.py FOLDER [KEY=VALUE...]

Each night is `clintopics run` in a process of its own, with Prefect and MLflow. It resumes.
The cold run has all the notes and a workspace of its own. Last, the feed's TPM is retrained.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import polars as pl
from nights import run_command, vaers_reports, write_vaers_feed
from trials import Result, print_table, results

import clintopics


def night(folder: Path, month: int, options: list[str]) -> Result:
    write_vaers_feed(folder, month)
    fields = vaers_reports().drop("note_id", "date", "text", "month").columns
    options = [*options, f"--set=input.metadata={json.dumps(fields)}"]
    found = run_command(sys.executable, folder, "run", "feed.parquet", *options)
    counts = found["manifest"]["counts"]
    models = found["manifest"]["models"]
    lineage = clintopics.load(found["path"]).topic_lineage.filter(model="tpm")
    kept = lineage.filter(status="kept")
    earlier = lineage.filter(pl.col("status") != "new")
    return {
        "status": found["status"],
        "new notes": counts["new_for_phrases"] / counts["notes"],
        "seconds": found["seconds"],
        "TPM ids kept": len(kept) / max(len(earlier), 1),
        "shared words": kept["shared_words"].mean() or 0,
        **{name: model["metrics"]["valid_perplexity"] for name, model in models.items()},
        "comparison key": models["tpm"]["comparison_keys"]["valid_perplexity"],
        "stages": found["manifest"]["seconds"],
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
