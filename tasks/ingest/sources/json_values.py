"""Finds the records of a JSON document, and reads them one at a time.

Each record is parsed by the json module. ijson would stream them too, but it refuses the NaN that
Python writes for a missing number, and line breaks inside a note.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.names import key_of, text_keys

_NOT_SPACE = re.compile(r"\S")
_HOLDS_RECORDS = re.compile(
    r"(?i)(?:notes|records|data|rows|items|results|documents|reports)$|^(?:entry|value)$"
)
_NEAR_THE_END = 20  # characters; a value that stops there may go on in the next block
DECODER = json.JSONDecoder(strict=False)


class _Scanner:
    """Steps through JSON that arrives in blocks of text."""

    def __init__(self, blocks: Iterator[str], name: str) -> None:
        self._blocks = blocks
        self._name = name
        self._buffer = ""
        self._position = 0

    def peek(self) -> str:
        """Returns the next character that is not white space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._buffer, self._position)):
            self._position = len(self._buffer)
            if not self._extend():
                return ""
        self._position = found.start()
        return found[0]

    def take(self, allowed: str) -> str:
        """Returns the next character and moves past it. Raises ValueError unless it is allowed."""
        found = self.peek()
        if not found or found not in allowed:
            raise ValueError
        self._position += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                is_at_end = error.pos > len(self._buffer) - _NEAR_THE_END
                is_cut = is_at_end or error.msg.startswith("Unterminated")
                if not is_cut or not self._extend():
                    raise
            else:
                if end < len(self._buffer) - _NEAR_THE_END or not self._extend():
                    self._position = end
                    return value

    def items(self, close: str) -> Iterator[None]:
        """Stops at each item of the array or object that was just opened."""
        while self.peek() != close:
            yield
            if self.peek() != close:
                self.take(",")
        self.take(close)

    def _extend(self) -> bool:
        size = len(self._buffer) - self._position
        if size > limits.RECORD_CHARACTERS:
            raise limits.record_too_long(self._name)
        more = next(self._blocks, "")
        if more:
            self._buffer = self._buffer[self._position :] + more
            self._position = 0
        return bool(more)


def json_records(blocks: Iterator[str], name: str, settings: InputSettings) -> Iterator[Any]:
    """Yields the records of a document. Raises ValueError if it is not valid JSON."""
    scanner = _Scanner(blocks, name)
    while scanner.peek():
        if scanner.take("[{") == "[":
            yield from (scanner.value() for _ in scanner.items("]"))
        else:
            yield from _object_records(scanner, settings.table, text_keys(settings))


def _object_records(scanner: _Scanner, key: str | None, texts: set[str]) -> Iterator[Any]:
    """Yields the records of the object that was just opened.

    `key` holds the records, and `texts` are the keys that a note's text may have.
    """
    rest: dict[str, Any] = {}
    wrapper = False
    for _ in scanner.items("}"):
        name = str(scanner.value())
        scanner.take(":")
        holds_records = name == key if key else _HOLDS_RECORDS.search(name)
        if scanner.peek() != "[" or not holds_records or isinstance(rest.get("text"), str):
            rest[name] = scanner.value()
            continue
        scanner.take("[")
        if scanner.peek() == "{":
            wrapper = True
            yield from (scanner.value() for _ in scanner.items("]"))
        else:
            rest[name] = [scanner.value() for _ in scanner.items("]")]
    if not wrapper:
        yield from _frame_records(rest, texts)


def _frame_records(found: dict[str, Any], texts: set[str]) -> list[Any]:
    """Returns the rows of a frame as pandas or R writes it. Any other object is one record."""
    values = list(found.values())
    if isinstance(found.get("columns"), list) and isinstance(found.get("data"), list):
        names = list(map(str, found["columns"]))
        fitting = [isinstance(row, list) and len(row) == len(names) for row in found["data"]]
        return [
            dict(zip(names, row, strict=True)) if fits else None
            for row, fits in zip(found["data"], fitting, strict=True)
        ]
    if values and all(isinstance(value, dict) for value in values):
        if all(map(str.isdigit, found)):  # {row number: {column: cell}}
            return values
        # {note id: {column: cell}}
        if len(values) > 1 and all(texts & set(map(key_of, value)) for value in values):
            named = any(key_of(name) == "id" for value in values for name in value)
            return values if named else [value | {"id": key} for key, value in found.items()]
        if all(map(str.isdigit, values[0])):  # {column: {row number: cell}}
            index = dict.fromkeys(row for column in values for row in column)
            return [{name: column.get(row) for name, column in found.items()} for row in index]
    if values and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        if len(values) == 1 and all(isinstance(item, dict) for item in values[0]):
            return list(values[0])  # {any key: [records]}
        # {column: [cells]}
        return [dict(zip(found, row, strict=True)) for row in zip(*values, strict=True)]
    return [found]
