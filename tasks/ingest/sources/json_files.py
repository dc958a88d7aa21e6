"""JSON and JSON Lines. The keys of a nested object become columns such as `patient.id`."""

from collections.abc import Iterator
from itertools import chain, groupby, islice
from typing import Any

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.documents import fhir
from clintopics.tasks.ingest.files import InputFile
from clintopics.tasks.ingest.names import are_names, key_of, text_keys
from clintopics.tasks.ingest.sources.base import FileSource, Row
from clintopics.tasks.ingest.sources.json_values import DECODER, json_records

_SAMPLE_RECORDS = 200


class JsonSource(FileSource):
    """Writers leave out keys whose value is null, so the header grows as more records are seen."""

    def __init__(self, file: InputFile, settings: InputSettings) -> None:
        super().__init__(file, settings)
        has_lines = settings.format == "jsonl" or file.suffix in (".jsonl", ".ndjson")
        self.format = "jsonl" if has_lines else "json"
        self._keys: dict[str, bool] = {}  # whether each has had a value
        self._has_all_keys = False

    def _header(self) -> list[str]:
        """Returns the keys of the first records, or of as many as it takes to find a text."""
        records = self._records()
        texts = text_keys(self.settings) | {fhir.TEXT}
        count = 0
        while sample_size := sum(1 for _ in islice(records, _SAMPLE_RECORDS)):
            count += sample_size
            if not texts.isdisjoint(map(key_of, self._keys)):
                break
        if count and not self._keys:
            raise InputError(f"No record of {self.name} is a JSON object. Write one for each note.")
        return self._known_columns()

    @property
    def has_names(self) -> bool:
        """An object's keys may be ids or people's names."""
        return are_names(self.header) or self.format == "jsonl"

    def look_further(self) -> bool:
        before = self.header
        if not self._has_all_keys:
            with self.explained():
                for _ in self._records():
                    pass
        return self.header != before

    def _rows(self, columns: list[str]) -> Iterator[Row]:
        for cells, fault in self._records():
            yield fault, *map(cells.get, columns)

    def _known_columns(self) -> list[str]:
        """Returns the keys, less those that were only a null in the place of a nested object."""
        parents = {key.rpartition(".")[0] for key in self._keys}
        return [key for key, has_value in self._keys.items() if has_value or key not in parents]

    def _records(self) -> Iterator[fhir.Record]:
        filled: set[str] = set()
        for cells, fault in self._flat_records():
            if not filled.issuperset(cells):
                filled.update(key for key, value in cells.items() if value is not None)
                self._keys |= {key: key in filled for key in cells}
                limits.check_columns(self.name, len(self._keys))
            yield cells, fault
        self._has_all_keys = True
        self.header = self._known_columns()

    def _flat_records(self) -> Iterator[fhir.Record]:
        for is_fhir, values in groupby(self._values(), fhir.is_resource):
            if is_fhir:
                yield from fhir.records(map(self._checked, values))
                continue
            for value in values:
                if not isinstance(value, dict):
                    yield {}, "invalid_json"
                elif {dict, list}.isdisjoint(map(type, value.values())):
                    yield value, None
                else:
                    yield dict(_flattened(self._checked(value), "")), None

    def _values(self) -> Iterator[Any]:
        """Yields the records. Either suffix is given to either layout, so the start decides."""
        blocks = self._blocks()
        start = next(blocks, "")
        first, _, rest = start.lstrip().partition("\n")
        if self.format == "jsonl":
            has_lines = not first.startswith("[") and first.strip() != "{"
        else:
            has_lines = bool(rest.strip()) and isinstance(self._parsed(first), dict)
        blocks = chain([start], blocks)
        return self._line_values(blocks) if has_lines else self._document_values(blocks)

    def _line_values(self, blocks: Iterator[str]) -> Iterator[Any]:
        for count, line in enumerate(filter(str.strip, self.lines(blocks))):
            value = self._parsed(line)
            if value is None and line.lstrip().startswith("{") and line[-1] not in "\r\n":
                raise self._broken(count)  # unlike a bad line, a cut loses untold records
            yield value

    def _document_values(self, blocks: Iterator[str]) -> Iterator[Any]:
        count = 0
        try:
            for value in json_records(blocks, self.name, self.settings):
                count += 1
                yield value
        except RecursionError:
            raise limits.too_deep(self.name) from None
        except UnicodeError:
            raise
        except ValueError:
            raise self._broken(count) from None

    def _parsed(self, line: str) -> Any:
        try:
            return DECODER.decode(line.rstrip().removesuffix(","))
        except ValueError:
            return None
        except RecursionError:
            raise limits.too_deep(self.name) from None

    def _checked(self, value: Any) -> Any:
        """Returns the value, unless it is nested too deep."""
        level = [value]
        for _ in range(limits.NESTING):
            inner = chain.from_iterable(v.values() if isinstance(v, dict) else v for v in level)
            level = [item for item in inner if isinstance(item, dict | list)]
            if not level:
                return value
        raise limits.too_deep(self.name)

    def _broken(self, count: int) -> InputError:
        return InputError(
            f"{self.name} is cut short or is not valid JSON after {count:,} record(s). "
            "Export it again."
        )


def _flattened(found: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in found.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
