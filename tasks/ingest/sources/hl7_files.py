"""A file of HL7 v2 messages."""

from collections.abc import Iterator

from clintopics.tasks.ingest.documents import hl7v2
from clintopics.tasks.ingest.sources.base import FileSource, Row


class Hl7Source(FileSource):
    format = "hl7"

    def _header(self) -> list[str]:
        return hl7v2.COLUMNS

    def _rows(self, columns: list[str]) -> Iterator[Row]:
        for cells, fault in hl7v2.records(self.lines(), self.name):
            yield fault, *map(cells.get, columns)
