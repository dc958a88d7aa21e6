"""Notes that are given as paths or as a frame."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.privacy import is_address
from clintopics.tasks.workspace.layout import FRAME_FILE

if TYPE_CHECKING:
    import pandas as pd

PathLike: TypeAlias = str | os.PathLike[str]
Input: TypeAlias = "PathLike | Sequence[PathLike] | pl.DataFrame | pl.LazyFrame | pd.DataFrame"


def paths_of(notes: "Input | None") -> Sequence[PathLike] | None:
    """None for a frame."""
    paths = [notes] if isinstance(notes, str | os.PathLike) else [] if notes is None else notes
    if not isinstance(paths, Sequence):
        return None
    if not all(map(_may_be_path, paths)):
        raise InputError(
            "An input is no file or folder, and is not repeated here, as it may be a note. "
            'Check the path, or give notes as a frame: pl.DataFrame({"text": notes}).'
        )
    return paths


def _may_be_path(given: object) -> bool:
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    prose = re.search(r"\s", given) and not re.search(r"\S\.[A-Za-z]\w*\Z", given)
    return not prose or is_address(given) or bool(glob.glob(given)) or os.path.lexists(given)  # noqa: PTH207


def reading_frame(settings: Settings, frame: Any, folder: Path) -> Settings:
    """Writes the frame into the folder, and returns settings that read it."""
    file = folder / FRAME_FILE
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame.lazy().sink_parquet(file)
    elif not hasattr(frame, "to_parquet"):
        raise InputError(f"Give paths, or a Polars or pandas frame, not {type(frame).__name__}.")
    else:
        try:
            frame.to_parquet(file)
        except (TypeError, ValueError):
            raise InputError(
                "The frame has a column of mixed types, or two columns of one name. "
                "Convert such a column with .astype('string'), or drop it."
            ) from None
    from_file = settings.input.model_copy(update={"paths": [str(file)], "format": "parquet"})
    return settings.model_copy(update={"input": from_file})
