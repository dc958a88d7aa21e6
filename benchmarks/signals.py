"""Replays VAERS month by month through the stage `signals`, as it is, planted and shuffled.

    CLINTOPICS_DATA=... python benchmarks/signals.py FOLDER [replay|planted|shuffled] [YEAR...]

One real run reads all six years. Each night is that run's tables, cut off at the month's end, so
the topics come from a model that has seen later notes too. The year 2000 is the baseline. With
years, the replay prints those years' briefs.
"""

import os
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from corpora import data
from trials import print_table

import clintopics
from clintopics.schemas.manifest import ManifestUpdate
from clintopics.tasks.brief import sentence
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.context import RunContext
from clintopics.tasks.signals.stage import find_signals
from clintopics.tasks.topic_notes import LEAST_SHARE
from clintopics.tasks.workspace.run_folder import Parts, RunFolder
from clintopics.tasks.workspace.workspace import Workspace, new_id

WATCHED = "Guillain-Barré syndrome"
NIGHTS = [date(2001 + n // 12, 1 + n % 12, 1) - timedelta(1) for n in range(61)]
PLANTED_NOTES, RARE_PATIENTS = 8, 30


class Feed:
    """The tables of the whole run that the stage reads."""

    def __init__(self, folder: Path) -> None:
        whole = folder / "workspace"
        if not (whole / "latest").exists():
            own = {"models": ["tpm"], "tpm.topics": 80, "tracking.folder": folder}
            clintopics.run(data("vaers"), workspace=whole, settings=own)
        self.run = Workspace(whole).run()
        notes = self.run.scan("notes").drop("text").collect()
        lengths = self.run.scan("corpus").select("phrase_lengths").collect()
        digests = self.run.note_index().select("text_digest", "stamp").collect()
        self.notes = pl.concat([notes, lengths, digests], how="horizontal")
        self.mentions = self.run.scan("mentions").collect()
        self.shares = self.run.scan("note_topics").filter(pl.col("weight") >= LEAST_SHARE).collect()

    def night(
        self, place: Path, notes: pl.DataFrame, mentions: pl.DataFrame, *, promote: bool = True
    ) -> tuple[pl.DataFrame, float]:
        """Returns the signals of these notes, and the stage's seconds."""
        run = RunFolder(place / "staging" / new_id())
        tables = Parts(run.path)
        for table in ("notes", "corpus", "ledger/identities"):
            tables.write(table, "00000", notes)
        tables.write("mentions", "00000", mentions.join(notes, on="note_id", how="semi"))
        tables.write("note_topics", "tpm-00000", self.shares)
        tables.write("topics", "tpm", self.run.read("topics", "tpm"))
        manifest = self.run.manifest()
        run.update_manifest(ManifestUpdate(**dict(manifest)))

        settings = {"workspace": place, "models": ["tpm"], "signals.watch": [WATCHED]}
        parent = next(iter(Workspace(place).published()), None)
        context = RunContext(load_settings(None, settings), run).replace(parent=parent)
        started = time.perf_counter()
        find_signals(context)
        seconds = time.perf_counter() - started
        signals = run.scan("signals").collect()
        if promote:  # in place of the run before, whose history it holds
            shutil.rmtree(place / "runs", ignore_errors=True)
            (place / "runs").mkdir()
            run.write_manifest(manifest.model_copy(update={"finished": datetime.now(UTC)}))
            run.path.rename(place / "runs" / run.run_id)
        shutil.rmtree(place / "staging")
        return signals, seconds

    def until(self, day: date) -> pl.DataFrame:
        return self.notes.filter(pl.col("date") <= day)


def replay(feed: Feed, place: Path, printed_years: list[int]) -> None:
    new_by_year: dict[int, list[int]] = {}
    for day in NIGHTS:
        signals, seconds = feed.night(place, feed.until(day), feed.mentions)
        new = signals.filter("new")
        if day != NIGHTS[0]:
            new_by_year.setdefault(day.year, []).append(len(new))
        for row in new.iter_rows(named=True):
            is_heart = row["value"] == "SMALL" and "carditis" in " ".join(row["phrases"])
            is_anchor = not printed_years and (is_heart or row["watched"])
            if is_anchor or day.year in printed_years:
                print(f"{day:%Y-%m}, {row['rank']} of {len(new)}: {sentence(row)}")
        if printed_years and day == date(max(printed_years), 12, 31):
            break
    rows = [[year, statistics.median(n), max(n), n.count(0), n] for year, n in new_by_year.items()]
    print_table(["Year", "Median", "Most", "Nights with none", "New signals"], rows)
    print(f"The last night has {len(signals)} signals, and took {seconds:.1f} s.")


def planted(feed: Feed, place: Path) -> None:
    """Each month, a rare disorder goes into 8 notes of a random value that has so many."""
    chance = np.random.default_rng(0)
    found = []
    for day in NIGHTS:
        notes = feed.until(day)
        if day != NIGHTS[0]:
            value, plant = _plant(feed, notes, day, chance)
            mentions = pl.concat([feed.mentions, plant])
            ten = feed.night(place, notes, mentions, promote=False)[0].filter("new").head(10)
            hits = ten.filter(pl.col("phrases").list.contains(plant["phrase"][0]))
            found.append((len(hits) > 0, value in hits["value"].to_list()))
            print(f"{day:%Y-%m} {plant['phrase'][0]} with {value}: {hits['value', 'rank'].rows()}")
        feed.night(place, notes, feed.mentions)
    in_ten, with_value = np.sum(found, axis=0)
    print(f"{in_ten} of {len(found)} are in the ten, and {with_value} under the planted value.")


def _plant(
    feed: Feed, notes: pl.DataFrame, day: date, chance: np.random.Generator
) -> tuple[str, pl.DataFrame]:
    month = notes.filter(pl.col("date") >= day.replace(day=1)).unique("text_digest", keep="first")
    labels = month.select("note_id", value=pl.concat_list("meta_vaccine", "meta_sex"))
    by_value = labels.explode("value").drop_nulls().unique().sort("value", "note_id")
    by_value = by_value.group_by("value", maintain_order=True).agg("note_id")
    by_value = by_value.filter(pl.col("note_id").list.len() >= PLANTED_NOTES)
    value, note_ids = by_value.row(int(chance.integers(len(by_value))))

    disorders = feed.mentions.filter("present", group="disorder").drop_nulls("concept_id")
    is_rare = pl.col("note_id").n_unique().over("concept_id") <= RARE_PATIENTS
    is_bare = (pl.col("start") == pl.col("concept_start")) & (
        pl.col("end") == pl.col("concept_end")
    )
    rare = disorders.filter(is_rare, is_bare).unique("concept_id", keep="first").sort("concept_id")
    mention = rare[[int(chance.integers(len(rare)))] * PLANTED_NOTES]
    chosen = chance.choice(note_ids, PLANTED_NOTES, replace=False)
    return value, mention.with_columns(note_id=pl.Series(chosen))


def shuffled(feed: Feed, place: Path) -> None:
    counts = []
    for notes in _shuffled_nights(feed):
        signals, _ = feed.night(place, notes, feed.mentions, promote=False)
        counts.append(len(signals.drop_nulls("q_value")))
    print(f"{np.count_nonzero(counts)} of {len(counts)} shuffled nights have a signal.")


def _shuffled_nights(feed: Feed) -> Iterator[pl.DataFrame]:
    for seed, day in enumerate(NIGHTS[1:]):
        metadata = pl.selectors.starts_with("meta_").shuffle(2 * seed)
        yield feed.until(day).with_columns(metadata, pl.col("date").shuffle(2 * seed + 1))


def main(folder: Path, parts: list[str], years: list[int]) -> None:
    feed = Feed(folder)
    for part in parts or ["replay", "planted", "shuffled"]:
        place = folder / part
        shutil.rmtree(place, ignore_errors=True)
        if part == "replay":
            replay(feed, place, years)
        else:
            {"planted": planted, "shuffled": shuffled}[part](feed, place)


if __name__ == "__main__":
    if len(sys.argv) < 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    words = [word for word in sys.argv[2:] if not word.isdigit()]
    main(Path(sys.argv[1]).absolute(), words, [int(w) for w in sys.argv[2:] if w.isdigit()])
