"""The most that ingest takes, each well above real use. docs/input.md states them."""

from clintopics.schemas.errors import InputError

NOTE_CHARACTERS = 5_000_000
RECORD_CHARACTERS = 20_000_000  # a note with its escapes or base64, and the other cells
COLUMNS = 5_000
LEVELS = 200_000
NESTING = 100
EXPANSION = 200
PARTS = 500_000  # the tags or fields of one document; its parser makes an object for each
_FREE_BYTES = 50_000_000  # a small file may expand by any factor


class LimitError(InputError):
    """Stops the reading even where a lesser fault would only reject a record."""


def record_too_long(place: str) -> LimitError:
    return LimitError(
        f"{place} has a record of more than {RECORD_CHARACTERS:,} characters, the limit. "
        "Look for an open quote or missing line ends, or cut the record into several notes."
    )


def too_deep(place: str) -> LimitError:
    return LimitError(
        f"{place} is nested more than {NESTING} levels deep, the limit. Export flat records."
    )


def check_parts(place: str, count: int, parts: str) -> None:
    if count > PARTS:
        raise LimitError(
            f"{place} has a record of more than {PARTS:,} {parts}, the limit. Cut it into several."
        )


def check_columns(place: str, count: int) -> None:
    if count > COLUMNS:
        raise LimitError(
            f"{place} has more than {COLUMNS:,} columns, the limit. Export only those that you "
            "need; a vector fits into one cell."
        )


def check_expansion(place: str, *, packed: int, unpacked: int) -> None:
    if unpacked > _FREE_BYTES + EXPANSION * packed:
        raise LimitError(
            f"{place} unpacks to more than {EXPANSION} times its size, the limit. "
            "If you trust it, unpack it yourself or save it without compression."
        )
