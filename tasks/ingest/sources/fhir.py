"""Makes a row of a FHIR R4 DocumentReference. An attachment's `url` is never fetched."""

import base64
import re
from collections.abc import Iterator
from email.message import Message
from html.parser import HTMLParser
from typing import Any

from clintopics.tasks.ingest.encodings import decoded

Row = tuple[dict[str, Any], str | None]  # cells and fault

_READABLE = ("text/plain", "text/markdown", "text/html", "application/xhtml+xml")  # best first
_BLOCKS = {"br", "p", "div", "li", "tr", "h1", "h2", "h3", "h4", "h5", "h6", "pre", "section"}


def is_resource(found: dict[str, Any]) -> bool:
    return "resourceType" in found or _at(found, "resource", "resourceType") is not None


def rows(found: dict[str, Any]) -> Iterator[Row]:
    resource = found if "resourceType" in found else found["resource"]  # or a Bundle's entry
    kind = resource["resourceType"]
    if kind == "DocumentReference":
        yield _document(resource)
    elif kind == "Bundle" and _list(resource.get("entry")):
        for entry in resource["entry"]:
            known = isinstance(entry, dict) and is_resource(entry)
            yield from rows(entry) if known else [({}, "other_resource_type")]
    else:
        yield {"resourceType": kind}, "other_resource_type"


def _document(resource: dict[str, Any]) -> Row:
    attachments = [_at(content, "attachment") for content in _list(resource.get("content"))]
    text, fault = _text([found for found in attachments if isinstance(found, dict)])
    cells = {name: resource.get(name) for name in ("resourceType", "id", "status", "docStatus")}
    return cells | {
        "type": _concept(resource.get("type")),
        "category": [_concept(concept) for concept in _list(resource.get("category"))],
        "subject": _target(resource.get("subject")),
        "encounter": _target(_at(resource, "context", "encounter", 0)),
        "date": resource.get("date") or _at(resource, "context", "period", "start"),
        "attachment": text,
    }, fault


def _text(attachments: list[dict[str, Any]]) -> tuple[str | None, str | None]:
    """Attachments of different types are one document in several forms; of one type, its parts."""
    with_data = [
        (_content_type(found), found["data"]) for found in attachments if found.get("data")
    ]
    if not with_data:
        return None, "attachment_has_no_data"
    for wanted in _READABLE:
        if parts := [(charset, data) for (kind, charset), data in with_data if kind == wanted]:
            try:
                texts = [decoded(_bytes(data), charset) for charset, data in parts]
            except (ValueError, LookupError, TypeError):
                return None, "attachment_is_damaged"
            return "\n\n".join(map(_without_tags, texts) if "html" in wanted else texts), None
    return None, "attachment_is_not_text"


def _bytes(data: str) -> bytes:
    packed = re.sub(r"\s", "", data).rstrip("=")
    return base64.b64decode(packed + "=" * (-len(packed) % 4), altchars=b"-_", validate=True)


def _content_type(attachment: dict[str, Any]) -> tuple[str, str | None]:
    header = Message()
    header["content-type"] = " ".join(str(attachment.get("contentType") or "text/plain").split())
    return header.get_content_type(), header.get_content_charset()


def _concept(concept: Any) -> Any:
    coding = _at(concept, "coding", 0)
    return _at(coding, "display") or _at(concept, "text") or _at(coding, "code")


def _target(reference: Any) -> Any:
    """The id, whether the reference is relative, absolute or of one version."""
    address = _at(reference, "reference")
    if not isinstance(address, str):
        return _at(reference, "identifier", "value")
    return re.sub(r"/_history/.*", "", address).removeprefix("urn:uuid:").rpartition("/")[2]


def _at(value: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(step, int):
            value = value[step] if len(_list(value)) > step else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


class _TextOfHtml(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._hidden = tag in ("script", "style", "title")
        self.pieces.append("\n" if tag in _BLOCKS else " " if tag in ("td", "th") else "")

    def handle_endtag(self, tag: str) -> None:
        self._hidden = False
        self.pieces.append("\n" if tag in _BLOCKS - {"br"} else "")

    def handle_data(self, data: str) -> None:
        if not self._hidden:
            self.pieces.append(data)


def _without_tags(html: str) -> str:
    parser = _TextOfHtml()
    parser.feed(html)
    parser.close()
    return "".join(parser.pieces).strip()
