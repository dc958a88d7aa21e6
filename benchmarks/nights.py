"""What the benchmarks of whole nights share: VAERS as a feed, and a measured command."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import polars as pl
from corpora import data
from measuring import usage
from trials import Result

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.reading import Reading


@cache
def vaers_reports() -> pl.DataFrame:
    """Returns all reports, with the `month` of 2005 in which each arrives, or 0."""
    notes = Reading(InputSettings(paths=[str(data("vaers"))])).notes()
    rows = [{"note_id": n.note_id, "date": n.date, "text": n.text, **n.metadata} for n in notes]
    day = pl.col("date")
    return pl.DataFrame(rows, infer_schema_length=None).with_columns(
        month=pl.when(day.dt.year() >= 2005).then(day.dt.month()).otherwise(0)
    )


def write_vaers_feed(folder: Path, month: int) -> None:
    """Writes feed.parquet with the reports up to that month of 2005."""
    folder.mkdir(parents=True, exist_ok=True)
    feed = vaers_reports().filter(pl.col("month") <= month).drop("month")
    feed.write_parquet(folder / "feed.parquet")


def run_command(python: str, folder: Path, *arguments: str) -> Result:
    """Measures `clintopics run` or `demo` in a folder, which has a Prefect database of its own."""
    environment = os.environ | {"PREFECT_HOME": str(folder / "prefect")}
    command = [python, "-m", "clintopics", *arguments, "--json"]
    with usage() as used:
        printed = json.loads(subprocess.check_output(command, cwd=folder, env=environment))
    run = folder / printed["path"]
    return {
        "status": printed["status"],
        "seconds": used.seconds,
        "gigabytes": used.gigabytes,
        "bytes": sum(file.stat().st_size for file in run.rglob("*") if file.is_file()),
        "path": str(run),
        "manifest": json.loads((run / "manifest.json").read_bytes()),
    }
