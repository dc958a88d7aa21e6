"""XML as the i2b2 challenges wrote it: a `<text>` in each file, or in each of many records."""

from collections import deque
from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from clintopics.schemas.errors import InputError
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.sources.base import FileSource, Row

_RECORDS = ("record", "doc", "document", "note")


class _Counted:
    """A stream that refuses to give more than a record's worth, until it is told of a new one."""

    def __init__(self, stream: IO[bytes], place: str) -> None:
        self._stream = stream
        self._place = place
        self.start_record()

    def start_record(self) -> None:
        self._size = 0
        self._tags = 0

    def read(self, size: int) -> bytes:
        block = self._stream.read(size)
        self._size += len(block)
        self._tags += block.count(b"<")
        if self._size > limits.RECORD_CHARACTERS:
            raise limits.record_too_long(self._place)
        limits.check_parts(self._place, self._tags, "tags")
        return block


def xml_events(
    stream: IO[bytes], place: str, *, has_records: bool = False
) -> Iterator[tuple[str, Element]]:
    """Yields the start and the end of each element, with its tag in lower case and no namespace.

    No entity is resolved, and nothing is fetched. Raises ParseError if the XML is broken.
    """
    counted = _Counted(stream, place)
    depth = 0
    try:
        for event, element in iterparse(counted, ("start", "end")):
            element.tag = element.tag.rpartition("}")[2].lower()
            depth += 1 if event == "start" else -1
            if depth > limits.NESTING:
                raise limits.too_deep(place)
            if has_records and event == "end" and element.tag in _RECORDS:
                counted.start_record()
            yield event, element
    except (DefusedXmlException, ParseError) as error:
        if isinstance(error, ParseError) and not str(error).startswith("undefined entity &"):
            raise
        raise limits.LimitError(
            f"{place} uses XML entities of its own, which are never resolved. "
            "Export it without a DOCTYPE."
        ) from None
    except (ValueError, LookupError):  # an encoding that the parser lacks
        raise ParseError from None


def parse_xml(stream: IO[bytes], place: str) -> Element:
    """Returns the root of a whole document."""
    _, root = deque(xml_events(stream, place), maxlen=1)[0]  # its end is the last event
    return root


def record_id(element: Element) -> str | None:
    """Returns the id of an element that is one record among others."""
    ids = (value for key, value in element.items() if key.lower() == "id")
    return next(ids, None) if element.tag in _RECORDS else None


def text_of(record: Element) -> str:
    """Returns the text of a record's `<text>` elements, without the tags inside them."""
    return "\n".join("".join(text.itertext()) for text in record.iter("text"))


class XmlSource(FileSource):
    """Many records in one file, as in 2006 and 2008."""

    format = "xml"

    def _header(self) -> list[str]:
        return ["note_id", "text"]

    def _rows(self, columns: list[str]) -> Iterator[Row]:
        count = 0
        try:
            for record in self._records():
                count += 1
                cells = {"note_id": record_id(record), "text": text_of(record)}
                yield None, *map(cells.get, columns)
        except ParseError:
            raise InputError(
                f"{self.name} is cut short or is not well-formed XML after {count:,} record(s). "
                "Export or copy it again."
            ) from None

    def _records(self) -> Iterator[Element]:
        """Yields the innermost records. One around others, such as a batch, only wraps them."""
        record = None
        has_text = False
        with self.file.open() as stream:
            for event, element in xml_events(stream, self.name, has_records=True):
                if event == "end":
                    if element is record or (record is None and element.tag == "text"):
                        yield element
                        element.clear()
                        record = None
                elif element.tag == "text":
                    has_text = True
                elif element.tag in _RECORDS and (
                    record is None or (record_id(element) and not has_text)
                ):
                    record = element
                    has_text = False
