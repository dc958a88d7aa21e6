"""The errors that users see. A message gives cause and remedy, and never a note's content."""

import difflib
from collections.abc import Iterable


class ClintopicsError(Exception):
    """A failure whose message is safe to print and to store."""

    exit_status = 1
    transient = False  # whether trying again may help


class SettingsError(ClintopicsError):
    """A setting is unknown, out of range or at odds with the machine."""

    exit_status = 2


class InputError(ClintopicsError):
    """The input cannot be read, or cannot support what the settings ask for."""

    exit_status = 2


class UnreachableError(InputError):
    """A database does not answer."""

    transient = True


class StageError(ClintopicsError):
    """A stage failed although its input and settings were sound."""


class DivergedError(StageError):
    """A model's numbers are no longer finite."""


class DamagedError(StageError):
    """A stored file is missing, or is no longer as it was written."""


class TransientError(StageError):
    """A connection broke, or a server does not answer."""

    transient = True


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
