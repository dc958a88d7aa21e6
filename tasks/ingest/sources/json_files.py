"""JSON and JSON Lines. The keys of a nested object become columns such as `patient.id`."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.files import InputFile
from clintopics.tasks.ingest.sources import fhir
from clintopics.tasks.ingest.sources.base import FileSource, Record
from clintopics.tasks.ingest.sources.json_values import json_records

_SAMPLE = 1 << 20


class JsonSource(FileSource):
    """Either name is given to either layout, so the first lines decide."""

    def __init__(self, file: InputFile, settings: InputSettings) -> None:
        super().__init__(file, settings)
        lines = settings.format == "jsonl" or file.suffix in (".jsonl", ".ndjson")
        self.format = "jsonl" if lines else "json"

    @cached_property
    def _by_line(self) -> bool:
        with self._text() as text:
            sample = text.read(_SAMPLE).lstrip()
        lines = list(islice(filter(str.strip, sample.split("\n")), 2))
        if self.format == "jsonl":
            return not sample.startswith("[") and (not lines or lines[0].strip() != "{")
        return len(lines) > 1 and isinstance(self._parsed(lines[0]), dict)

    def _parsed(self, line: str) -> Any:
        try:
            return json.loads(line, strict=False)
        except ValueError:
            return None
        except RecursionError:
            raise limits.too_deep(self.name) from None

    def _values(self) -> Iterator[Any]:
        if self._by_line:
            yield from self._line_values()
            return
        count = 0
        try:
            with self._text() as text:
                for value in json_records(text, self.name, self.settings):
                    count += 1
                    yield value
        except RecursionError:
            raise limits.too_deep(self.name) from None
        except UnicodeError:
            raise
        except ValueError:
            raise self._broken(count) from None

    def _line_values(self) -> Iterator[Any]:
        for count, line in enumerate(filter(str.strip, self._lines())):
            value = self._parsed(line.rstrip().removesuffix(","))
            if value is None and line.lstrip().startswith("{") and line[-1] not in "\r\n":
                raise self._broken(count)  # unlike a bad line, a cut loses untold records
            yield value

    def _broken(self, count: int) -> InputError:
        return InputError(
            f"{self.name} is cut short or is not valid JSON after {count:,} record(s). "
            "Export it again."
        )

    def _rows(self) -> Iterator[tuple[dict[str, Any], str | None]]:
        for value in self._values():
            if not isinstance(value, dict):
                yield {}, "invalid_json"
                continue
            self._check_depth(value)
            if fhir.is_resource(value):
                yield from fhir.rows(value)
            else:
                yield dict(_flattened(value, "")), None

    def _check_depth(self, value: Any) -> None:
        level = [value]
        for _ in range(limits.NESTING):
            inner = (i for v in level for i in (v.values() if isinstance(v, dict) else v))
            if not (level := [item for item in inner if isinstance(item, dict | list)]):
                return
        raise limits.too_deep(self.name)

    def _columns(self) -> list[str]:
        """The keys of all records, since writers leave out those whose value is null."""
        keys: dict[str, None] = {}
        count = 0
        for cells, _ in self._rows():
            keys |= dict.fromkeys(cells)
            limits.check_columns(self.name, len(keys))
            count += 1
        if count and not keys:
            raise InputError(f"No record of {self.name} is a JSON object. Write one for each note.")
        # A null in the place of a nested object is no column of its own.
        parents = {key.rpartition(".")[0] for key in keys}
        return [key for key in keys if not key or key not in parents]

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        for number, (cells, fault) in enumerate(self._rows(), 1):
            yield Record(number, {name: cells.get(name) for name in columns}, fault)


def _flattened(found: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in found.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
