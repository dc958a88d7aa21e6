"""Notes that are given as paths or as a frame."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import Settings
from clintopics.schemas.workspace import FRAME_FILE

if TYPE_CHECKING:
    import pandas as pd

PathLike: TypeAlias = str | os.PathLike[str]
Input: TypeAlias = "PathLike | Sequence[PathLike] | pl.DataFrame | pl.LazyFrame | pd.DataFrame"


def paths_of(notes: "Input | None") -> Sequence[PathLike] | None:
    """None for a frame."""
    if isinstance(notes, str | os.PathLike):
        return [notes]
    return [] if notes is None else notes if isinstance(notes, Sequence) else None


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
