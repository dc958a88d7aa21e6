"""Reads the notes in an HL7 v2 message: an MDM's document, or each report of an ORU.

A note's text is that of its OBX segments. Nothing else of the message reaches it.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import hl7

from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.documents.markup import RTF, UnreadableError, text_of_attachment
from clintopics.tasks.ingest.encodings import decoded

Record = tuple[dict[str, Any], str | None]  # the cells, and the reason to reject them

START = r"(?:^|[\r\n])\s{0,9}(?:MSH|FHS|BHS)[^\w\s]{6}"
COLUMNS = ["note_id", "patient_id", "date", "type", "sent", "document", "replaces", "draft", "text"]

_FRAMING = "\x0b\x1c\ufeff\r\n"  # around messages, as they came over a socket
_USED_SEGMENTS = ("MSH", "PID", "TXA", "OBR", "OBX")
_ADDENDA = ("T05", "T06")  # events
_TEXT_TYPES = ("TX", "FT", "ST")
_WITHDRAWN_RESULTS = ("D", "W")  # OBX-11: deleted, or of the wrong patient
_DRAFTS = ("DI", "DO", "IP", "IN", "PA", "P", "R")  # of TXA-17 and OBR-25
# Only these go to the library, which logs the whole field for any escape that it does not know.
_ESCAPES = r"[FSTREHN]|\.(?:br|fi|nf|ce)|\.(?:sp|in|ti|sk)(?: ?[+-]?\d+)?|X(?:[\dA-Fa-f]{2})+"


def is_message(text: str) -> bool:
    """Returns whether a text has a line that starts an HL7 v2 message or batch."""
    return bool(re.search(START, text))


def records(lines: Iterable[str], place: str) -> Iterator[Record]:
    """Yields a record for each note in the messages, and for each message that has none."""
    for number, segments in enumerate(_messages(lines, place)):
        text = "\r".join(segment for segment in segments if segment.startswith(_USED_SEGMENTS))
        separators = {*text[3:8], "\r"} - {"\\"}  # those that MSH declares, less the escape
        limits.check_parts(place, sum(map(text.count, separators)), "fields")
        if not is_message(text):
            yield {}, "invalid_message"
            continue
        try:
            message = hl7.parse(text)
        except (hl7.ParseException, AssertionError, IndexError):
            yield {}, "invalid_message"
        else:
            yield from (_record(message, report, number) for report in _reports(message))


def _messages(lines: Iterable[str], place: str) -> Iterator[list[str]]:
    """Yields the segments of each message."""
    segments: list[list[str]] = []  # the lines of each
    size = 0
    for framed in lines:
        line = framed.strip(_FRAMING)
        if not line.strip() or re.match(r"[BF][HT]S[^\w\s]", line):  # a batch's header or trailer
            continue
        if segments and is_message(line):
            yield list(map("\n".join, segments))
            segments = []
            size = 0
        size += len(line)
        if size > limits.RECORD_CHARACTERS:
            raise limits.record_too_long(place)
        separator = segments[0][0][3:4] if segments else None
        if separator and not (re.match(r"[A-Z][A-Z\d]{2}", line) and line[3:4] == separator):
            segments[-1].append(line)  # a note's own line break, which its sender did not escape
        else:
            segments.append([line])
    if segments:
        yield list(map("\n".join, segments))


@dataclass
class _Report:
    """The segments of one note. A segment that the message lacks is None."""

    pid: Any = None
    txa: Any = None
    obr: Any = None
    observations: list[Any] = field(default_factory=list)


def _reports(message: Any) -> list[_Report]:
    """Returns the one document of an MDM, or a report for each order of each patient."""
    is_document = _part(message[0], 9) == "MDM"
    reports = [_Report()]
    for segment in message[1:]:
        name = str(segment[0]).lower()
        report = reports[-1]
        is_new_order = name == "obr" and report.obr and _order(segment) != _order(report.obr)
        if name == "pid" and report.pid:
            reports.append(_Report(segment))
        elif is_new_order and not is_document:
            reports.append(_Report(report.pid, obr=segment))
        elif name == "obx":
            report.observations.append(segment)
        elif name in ("pid", "txa", "obr") and not getattr(report, name):
            setattr(report, name, segment)
    return reports


def _record(message: Any, report: _Report, number: int) -> Record:
    msh = message[0]
    txa = report.txa
    obr = report.obr
    event = _part(msh, 9, 2)
    status = _part(txa, 17) or _part(obr, 25)
    times = [_part(txa, 4), _part(txa, 6), _part(txa, 7), _part(obr, 7), _part(obr, 22)]
    note_id = _part(txa, 12) or _part(txa, 12, 3) or _order(obr) or _part(msh, 10)
    if event in _ADDENDA and _part(txa, 13) in ("", note_id):  # or it would replace its note
        note_id += " addendum"
    patient = _patient(report.pid)
    sent = re.sub(r"\D.*", "", _part(msh, 7)).ljust(14, "0")
    cells = {
        "note_id": note_id,
        "patient_id": patient,
        "date": next(filter(None, times), _part(msh, 7)),
        "type": _part(txa, 2, 2) or _part(txa, 2) or _part(obr, 4, 2) or _part(obr, 4),
        "sent": f"{sent[:4]}-{sent[4:6]}-{sent[6:]} {number:09}",  # which sorts as text
        "document": f"{note_id} {patient}",  # two departments may use one number
        "replaces": f"{_part(txa, 13)} {patient}" if event in ("T09", "T10") else None,
        "draft": status in _DRAFTS or None,
    }
    if event == "T11" or _part(txa, 19) == "CA" or status == "X":
        return cells, "retracted"
    if _part(txa, 19) == "OB":
        return cells, "superseded"
    try:
        return cells | {"text": _text(message, report.observations)}, None
    except UnreadableError as error:
        return cells, error.reason


def _text(message: Any, observations: list[Any]) -> str:
    """Returns the observations' text, under their names if they have several."""
    named_texts = []
    fault = UnreadableError("other_resource_type")  # such as an admission, or a list of numbers
    for obx in observations:
        if _part(obx, 11) in _WITHDRAWN_RESULTS:
            continue
        name = _unescaped(message, _part(obx, 3, 2)) or _part(obx, 3).strip("&")
        if _part(obx, 2) in _TEXT_TYPES:
            lines = obx[5] if len(obx) > 5 else []
            named_texts.append((name, "\n".join(_unescaped(message, str(line)) for line in lines)))
        elif _part(obx, 2) == "ED":
            try:
                named_texts.append((name, _attachment(message, obx)))
            except UnreadableError as error:
                fault = error
    if not named_texts:
        raise fault

    pieces = [text for _, text in named_texts]
    if re.match(RTF, pieces[0]):  # one document, which may have been cut anywhere
        is_cut = len(set(map(len, pieces[:-1]))) == 1 and len(pieces) > 2
        return ("" if is_cut or _part(observations[0], 2) == "ED" else "\n").join(pieces)

    has_sections = len({name for name, _ in named_texts}) > 1
    lines = []
    heading = None
    for name, text in named_texts:
        if has_sections and name != heading and not re.search(r"^$|\d", name):
            lines.append(f"{name}:")
        heading = name
        lines.append(text)
    return "\n".join(lines)


def _attachment(message: Any, obx: Any) -> str:
    kind, subtype, encoding, data = (_part(obx, 5, number) for number in (2, 3, 4, 5))
    subtype = subtype.lower().rpartition("/")[2] or kind.lower().rpartition("/")[2]
    if subtype not in ("plain", "text", "txt", "html", "rtf"):
        raise UnreadableError("attachment_is_not_text")
    if encoding.lower() == "a":  # it is not encoded
        return _unescaped(message, data)
    content_type = "text/html" if subtype == "html" else "text/plain"  # RTF may come in pieces
    return text_of_attachment(_unescaped(message, data), content_type)


def _patient(pid: Any) -> str:
    """Returns the record number, or else another id, and the social security number last."""
    ids = [(_part(pid, 3, 5, n), _part(pid, 3, 1, n)) for n in range(1, 6)]
    ids.sort(key=lambda found: (found[0] != "MR", found[0] == "SS"))
    return next((number for _, number in ids if number), _part(pid, 2))


def _order(obr: Any) -> str:
    return _part(obr, 3) or _part(obr, 2)


def _part(segment: Any, number: int, component: int = 1, repetition: int = 1) -> str:
    """Returns a component of a field as it is written, or "" if there is none."""
    if not segment or number >= len(segment) or repetition > len(segment[number]):
        return ""
    components = segment[number][repetition - 1]
    if isinstance(components, str):
        components = [components]
    text = str(components[component - 1]).strip() if component <= len(components) else ""
    return "" if text == '""' else text


def _unescaped(message: Any, text: str) -> str:
    def resolve(escape: re.Match[str]) -> str:
        code = escape[1]
        if code.startswith("X"):
            return decoded(bytes.fromhex(code[1:]), errors="replace")
        once = f"{message.esc}{code[:3]}{message.esc}"  # without its number of repetitions
        return str(message.unescape(once, {"H": "", "N": ""})).replace("\r", "\n")

    mark = re.escape(message.esc)
    return re.sub(f"{mark}({_ESCAPES}){mark}", resolve, text)
