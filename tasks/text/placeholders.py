"""Finds the marks that de-identification left, and blanks them without moving any offset."""

import re
from collections.abc import Sequence
from pathlib import Path

from clintopics.schemas.tables import BLANK


class Placeholders:
    def __init__(self, extra: Sequence[str] = ()) -> None:
        lines = (Path(__file__).parent / "data/placeholders.txt").read_text("utf-8").splitlines()
        built_in = [line for line in lines if line and not line.startswith("#")]
        self._patterns = [re.compile(pattern) for pattern in [*extra, *built_in]]

    def blank(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(lambda match: BLANK * len(match[0]), text)
        return text
