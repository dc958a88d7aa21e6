"""The folder that a user names for the scores. Only what scoring wrote there is ever replaced."""

import shutil
from pathlib import Path

from clintopics.schemas.errors import SettingsError
from clintopics.tasks.workspace.layout import PRIVATE
from clintopics.tasks.workspace.run_folder import RunFolder

SCORE_TABLES = ("note_topics", "note_scores", "mentions", "rejected")

_TABLES = (*SCORE_TABLES, "audit")
_LISTING = ".scored"  # of the files that may be replaced


def check_output(folder: Path, workspace: Path) -> None:
    """Before the work is done."""
    if folder.resolve().is_relative_to(workspace.resolve()):
        raise SettingsError(f"The output {folder} is inside the workspace. Choose another folder.")
    written = _written(folder)
    for table in (folder / name for name in _TABLES):
        if table.is_file() or {file.relative_to(folder) for file in table.glob("*")} - written:
            raise SettingsError(f"{table} holds files that scoring did not write. Choose another.")
    try:
        folder.mkdir(PRIVATE, parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(
            f"Cannot write to {folder}: {error.strerror}. Choose another."
        ) from None


def _written(folder: Path) -> set[Path]:
    listing = folder / _LISTING
    return set(map(Path, listing.read_text("utf-8").split())) if listing.exists() else set()


def deliver(batch: RunFolder, folder: Path) -> None:
    files = (f for name in _TABLES for f in (batch.path / name).glob("*"))
    written = _written(folder) | {file.relative_to(batch.path) for file in files}
    (folder / _LISTING).write_text("\n".join(map(str, sorted(written))), encoding="utf-8")
    shutil.rmtree(folder / "audit", ignore_errors=True)  # it would not be of these notes
    for name in filter(batch.has, _TABLES):
        coming = folder / f".{name}.unfinished"
        shutil.rmtree(coming, ignore_errors=True)
        (batch.path / name).chmod(PRIVATE)
        shutil.move(batch.path / name, coming)
        shutil.rmtree(folder / name, ignore_errors=True)
        coming.rename(folder / name)
