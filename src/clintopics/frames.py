"""Tells apart the notes that Python callers give: paths, or a Polars or pandas frame."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.privacy import is_address
from clintopics.tasks.workspace.workspace import FRAME_FILE

if TYPE_CHECKING:
    import pandas as pd

PathLike: TypeAlias = str | os.PathLike[str]
Frame: TypeAlias = "pl.DataFrame | pl.LazyFrame | pd.DataFrame"
Input: TypeAlias = "PathLike | Sequence[PathLike] | Frame"

_FILE_EXTENSION = re.compile(r"\S\.[A-Za-z]\w*\Z")


def paths_or_frame(notes: "Input | None") -> tuple[Sequence[PathLike], "Frame | None"]:
    """Returns the paths and no frame, or no paths and the frame."""
    if notes is None:
        return [], None
    paths = [notes] if isinstance(notes, str | os.PathLike) else notes
    if not isinstance(paths, Sequence):
        return [], paths
    if not all(map(_may_be_path, paths)):
        raise InputError(
            "An input is no file or folder, and is not repeated here, as it may be a note. "
            'Check the path, or give notes as a frame: pl.DataFrame({"text": notes}).'
        )
    return paths, None


def to_arrow(frame: Any) -> pa.Table:
    """Returns a Polars or pandas frame as an Arrow table."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect().to_arrow()
    if not hasattr(frame, "to_parquet"):
        raise InputError(f"Give paths, or a Polars or pandas frame, not {type(frame).__name__}.")
    try:
        return pa.Table.from_pandas(frame)
    except (TypeError, ValueError):
        raise InputError(
            "The frame has a column of mixed types, or two columns of one name. "
            "Convert such a column with .astype('string'), or drop it."
        ) from None


def hand_over(frame: Frame, settings: Settings, folder: Path) -> Settings:
    """Writes the frame into the folder for a flow, and returns settings that read it."""
    file = folder / FRAME_FILE
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame.lazy().sink_parquet(file)  # a lazy frame need not fit in memory
    else:
        pq.write_table(to_arrow(frame), file)
    from_file = settings.input.model_copy(update={"paths": [str(file)], "format": "parquet"})
    return settings.model_copy(update={"input": from_file})


def _may_be_path(given: object) -> bool:
    """Returns false for what looks like a note: it has spaces, no extension, and is no file."""
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    if not re.search(r"\s", given) or _FILE_EXTENSION.search(given) or is_address(given):
        return True
    return bool(glob.glob(given)) or os.path.lexists(given)  # noqa: PTH207
