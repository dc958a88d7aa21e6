"""Plants each kind of broken export in one night of replay.py, and runs the check of the input.

    CLINTOPICS_DATA=... python benchmarks/broken_feeds.py FOLDER

The night is March 2005, whose new notes are 1.3% of all. It also tries that night as it is, and two
backfills of ordinary notes. Only `ingest` and `check-input` run. It resumes.
"""

import os
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import polars as pl
from feed_faults import FAULTS
from nights import vaers_reports
from trials import Result, print_table, results

from clintopics.flows.pipeline import retrain
from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import Settings
from clintopics.tasks import stages
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.context import RunContext
from clintopics.tasks.workspace.run_folder import RunFolder

MONTH = 3


def write_feed(folder: Path, feed: pl.DataFrame) -> Settings:
    """Writes the export, and returns the settings that read it."""
    feed.write_parquet(folder / "feed.parquet")
    fields = [name for name in feed.columns if name not in ("note_id", "date", "text")]
    values = {"input.paths": [folder / "feed.parquet"], "input.metadata": fields}
    return load_settings(None, values | {"workspace": folder / "workspace"})


def ingested(folder: Path, feed: pl.DataFrame) -> RunFolder:
    """Returns a published run that has only read the export."""
    return retrain(stages.Runner(), write_feed(folder, feed), until="ingest").run


def objections(baseline: RunFolder, feed: pl.DataFrame) -> Result:
    """Checks an export against the baseline."""
    with tempfile.TemporaryDirectory() as folder:
        context = RunContext(write_feed(Path(folder), feed), RunFolder(Path(folder)))
        try:
            stages.CHECK_INPUT(stages.INGEST(context.replace(baseline=baseline)))
        except InputError as error:
            return {"objections": [f"Refused: {error}"]}
        return {"objections": context.run.draft_manifest().objections}


def main(folder: Path) -> None:
    """Prints what the check says of each export."""
    folder.mkdir(parents=True, exist_ok=True)
    notes = vaers_reports()
    old = notes.filter(pl.col("month") < MONTH).drop("month")
    new = notes.filter(month=MONTH).drop("month")
    since_2001 = old.filter(pl.col("date") >= pl.date(2001, 1, 1))
    with_one_month = old.filter(pl.col("date") >= pl.date(2000, 12, 1))
    february = cache(partial(ingested, folder, old))
    without_2000 = cache(partial(ingested, folder, since_2001))

    trials = {
        "the night as it is": lambda: objections(february(), pl.concat([old, new])),
        "a backfill of a month": lambda: objections(without_2000(), with_one_month),
        "a backfill of a year": lambda: objections(without_2000(), old),
    }
    for name, (fault, _) in FAULTS.items():
        trials[name] = partial(lambda plant: objections(february(), plant(old, new)), fault)
    found = results(folder / "results", trials)
    rows = [[name, " ".join(one["objections"]) or "None"] for name, one in found.items()]
    print_table(["Export", "Objections"], rows)


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
