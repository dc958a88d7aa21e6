"""Scores files into a folder that the user names. Only what scoring wrote there is replaced."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pyarrow.parquet as pq

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.bundle import load_bundle
from clintopics.tasks.scoring.audit import least_plausible_first
from clintopics.tasks.scoring.batch import SCORE_TABLES, Batch
from clintopics.tasks.workspace.files import PRIVATE
from clintopics.tasks.workspace.run_folder import Parts
from clintopics.tasks.workspace.workspace import Workspace, scratch_folder

_TABLES = (*SCORE_TABLES, "audit")
_LISTING = ".scored"  # names the files that scoring wrote, and so may replace


class ScoringSummary(NamedTuple):
    """What there is to say of a batch that has been scored."""

    run_id: str  # of the run that scored it
    counts: dict[str, int]  # of records, notes and rejections
    audit: pl.DataFrame | None


def score_to_folder(settings: Settings, folder: Path | None, audit: str | None) -> ScoringSummary:
    """Scores `settings.input` with the current run, and writes the tables to `folder`, if any."""
    workspace = Workspace(settings.workspace)
    bundle = load_bundle(workspace.run(), settings)
    if folder:
        _check_output(folder, settings.workspace)
    writable = workspace.path if workspace.is_writable() else None
    batch = Batch(bundle, settings, audit=audit, scratch_workspace=writable)
    with scratch_folder(writable) as scratch:
        tables = Parts(scratch)
        for table, part, rows in batch.table_parts():
            (scratch / table).mkdir(PRIVATE, exist_ok=True)
            pq.write_table(rows, tables.file(table, part), compression="zstd")
        audited = least_plausible_first(tables.scan("audit").collect()) if audit else None
        if folder:
            _move_tables(scratch, folder)
    return ScoringSummary(bundle.manifest.run_id, batch.counts(), audited)


def _check_output(folder: Path, workspace: Path) -> None:
    """Makes the folder, or refuses it, before the work is done."""
    if folder.resolve().is_relative_to(workspace.resolve()):
        raise SettingsError(f"The output {folder} is inside the workspace. Choose another folder.")
    ours = _read_listing(folder)
    for name in _TABLES:
        table = folder / name
        files = {file.relative_to(folder) for file in table.glob("*")}
        if table.is_file() or files - ours:
            raise SettingsError(f"{table} holds files that scoring did not write. Choose another.")
    try:
        folder.mkdir(PRIVATE, parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(
            f"Cannot write to {folder}: {error.strerror}. Choose another."
        ) from None
    if not os.access(folder, os.W_OK):
        raise SettingsError(f"Cannot write to {folder}: Permission denied. Choose another.")


def _read_listing(folder: Path) -> set[Path]:
    listing = folder / _LISTING
    if not listing.exists():
        return set()
    return {Path(name) for name in listing.read_text("utf-8").split()}


def _move_tables(scratch: Path, folder: Path) -> None:
    new_files = {file.relative_to(scratch) for file in scratch.glob("*/*.parquet")}
    listed = sorted(_read_listing(folder) | new_files)
    (folder / _LISTING).write_text("\n".join(map(str, listed)), encoding="utf-8")
    shutil.rmtree(folder / "audit", ignore_errors=True)  # it would not be of these notes
    for name in _TABLES:
        if not (scratch / name).exists():
            continue
        # The move may cross file systems, so the table gets its name only when it is whole.
        unfinished = folder / f".{name}.unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        shutil.move(scratch / name, unfinished)
        shutil.rmtree(folder / name, ignore_errors=True)
        unfinished.rename(folder / name)
