"""Mends MLflow's SQLite store before it is opened: after damage, and after a move."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from clintopics.tasks.execution.progress import log
from clintopics.tasks.workspace.mlflow_copies import ARTIFACTS_FOLDER
from clintopics.tasks.workspace.workspace import new_id

# Where MLflow keeps the absolute addresses of artifacts. Its API cannot change them.
_ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("logged_models", "artifact_location"),
)
# A model's tag `workspace` is a path too.
_TAG_COLUMNS = (("model_version_tags", "value"), ("logged_model_tags", "tag_value"))


def set_aside_if_damaged(file: Path) -> None:
    """Renames a store that SQLite cannot read, so that a new one is made and nothing is deleted."""
    if not file.exists():
        return
    try:
        with closing(sqlite3.connect(file)) as database:
            if database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                return
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            raise
    aside = file.rename(f"{file}.damaged-{new_id()}")
    log.warning(
        "Warning: %s was damaged, and is now %s. The kept runs are recorded again.",
        file,
        aside.name,
    )


def follow_move(file: Path, *, may_be_copy: bool) -> None:
    """Points the store's addresses at the artifacts beside it, if their old place is gone.

    If it `may_be_copy` of a project that is still there, it is enough that it has its own.
    """
    if not file.exists():
        return
    here = file.with_name(ARTIFACTS_FOLDER)
    with closing(sqlite3.connect(file)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if not tables >= {table for table, _ in _ADDRESS_COLUMNS}:
            return  # MLflow will make it, or say that it is of another version
        # Only our experiments have the folder itself as their address.
        ours = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (address,) in database.execute(ours, [f"file://%/{ARTIFACTS_FOLDER}"]).fetchall():
            there = Path(url2pathname(urlparse(address).path))
            has_moved = not there.exists() or (may_be_copy and here.exists())
            if there == here or not has_moved:
                continue
            for table, column in _ADDRESS_COLUMNS:
                _replace_folder(database, table, column, address, here.as_uri())
            for table, column in _TAG_COLUMNS:
                _replace_folder(database, table, column, str(there.parent), str(here.parent))


def _replace_folder(
    database: sqlite3.Connection, table: str, column: str, old: str, new: str
) -> None:
    """Replaces a folder at the start of each of a column's values."""
    database.execute(
        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
        {"old": old, "new": new},
    )
