"""XML as the i2b2 challenges wrote it. No entity is resolved and nothing is fetched."""

from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple
from xml.parsers import expat

from clintopics.schemas.errors import InputError
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.sources.base import FileSource, Record

_RECORDS = ("record", "doc", "document", "note")
_RECORD_DEPTH = 3  # as in root/docs/doc; the sections of one document lie deeper
_BLOCK = 1 << 20


class XmlNote(NamedTuple):
    note_id: str | None  # if the file gives one
    text: str
    holder: int | None  # numbers the element around the text, if that lies where records do


class _Collector:
    def __init__(self, name: str) -> None:
        self._name = name
        self.found: list[XmlNote] = []
        self._depth = self._record_depth = self._text_depth = 0
        self._id: str | None = None
        self._pieces: list[str] = []
        self._numbered = False
        self._elements = 0
        self._open: list[int] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        self._elements += 1
        self._open.append(self._elements)
        if self._depth > limits.NESTING:
            raise limits.too_deep(self._name)
        if self._text_depth:
            return  # a PHI tag inside the text
        tag, ids = tag.lower(), [value for key, value in attributes.items() if key.lower() == "id"]
        # One with no text before the next begins, such as <document id=...>, only wraps records.
        if tag in _RECORDS and ids and not (self._record_depth and self._pieces):
            self._record_depth, self._id, self._numbered = self._depth, ids[0], True
        elif tag in _RECORDS and self._numbered and not self._record_depth:
            self._record_depth, self._id = self._depth, ""
        elif tag == "text":
            self._text_depth = self._depth
            self._pieces += ["\n"] if self._pieces else []

    def characters(self, text: str) -> None:
        if self._text_depth:
            self._pieces.append(text)

    def end(self, tag: str) -> None:
        self._open.pop()
        if self._depth == (self._record_depth or self._text_depth):
            holder = self._open[-1] if 1 < len(self._open) <= _RECORD_DEPTH else None
            self.found.append(XmlNote(self._id, "".join(self._pieces), holder))
            self._record_depth, self._id, self._pieces = 0, None, []
        if self._depth == self._text_depth:
            self._text_depth = 0
        self._depth -= 1

    def refuse_entity(self, *_: object) -> None:
        raise limits.LimitError(
            f"{self._name} uses XML entities of its own, which are never resolved. "
            "Export it without a DOCTYPE."
        )


def xml_notes(stream: IO[bytes], name: str) -> Iterator[XmlNote]:
    """Raises ExpatError if the XML is broken."""
    collector, parser = _Collector(name), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = collector.start, collector.end
    parser.CharacterDataHandler = collector.characters
    parser.EntityDeclHandler = parser.SkippedEntityHandler = collector.refuse_entity
    size = 0
    while True:
        block = stream.read(_BLOCK)
        broken = False
        try:
            parser.Parse(block, not block)
        except (expat.ExpatError, ValueError, LookupError):  # or an encoding that expat lacks
            broken = True
        yield from collector.found  # those before a fault tell what kind of file it is
        if broken:
            raise expat.ExpatError
        size = 0 if collector.found else size + len(block)
        collector.found = []
        if size > limits.RECORD_CHARACTERS:
            raise limits.record_too_long(name)
        if not block:
            return


class XmlSource(FileSource):
    """Many records in one file, as in 2006 and 2008."""

    format = "xml"

    def _columns(self) -> list[str]:
        return ["note_id", "text"]

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        number = 0
        try:
            with self.file.open() as stream:
                for number, (note_id, text, _) in enumerate(xml_notes(stream, self.name), 1):
                    yield Record(number, {"note_id": note_id, "text": text})
        except expat.ExpatError:
            raise InputError(
                f"{self.name} is cut short or is not well-formed XML after {number:,} record(s). "
                "Export or copy it again."
            ) from None
