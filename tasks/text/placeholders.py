"""Finds the marks that de-identification left, and blanks them without moving any offset."""

import re
from collections.abc import Sequence
from pathlib import Path

from clintopics.schemas.tables import BLANK

_BUILT_IN = Path(__file__).parent / "data/placeholders.txt"


class Placeholders:
    """The built-in patterns, such as MIMIC's [**Name 12**], and the user's `extra` ones."""

    def __init__(self, extra: Sequence[str] = ()) -> None:
        lines = _BUILT_IN.read_text("utf-8").splitlines()
        built_in = [line for line in lines if line and not line.startswith("#")]
        self._patterns = [re.compile(pattern) for pattern in [*extra, *built_in]]

    def blank(self, text: str) -> str:
        """Returns the text with each character of each placeholder replaced by BLANK."""
        for pattern in self._patterns:
            text = pattern.sub(lambda match: BLANK * len(match[0]), text)
        return text
