"""Reads a CDA document, such as one of C-CDA: its header, and the narrative of its sections.

The coded entries are left out, since the standard has the narrative say all that they do.
"""

import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, tostring

from lxml.html import defs

from clintopics.tasks.ingest.documents.markup import (
    READABLE,
    UnreadableError,
    media_type,
    text_of_attachment,
    text_of_html,
)

ROOT = "clinicaldocument"  # the parser gives tags in lower case
START = r"^\s*(?:<[?!][^<]*>\s*)*<(?:\w+:)?ClinicalDocument\b|(?s:^\s*<[?!].*urn:hl7-org:v3)"
COLUMNS = ["document", "patient_id", "date", "type", "replaces"]

_SOCIAL_SECURITY = "2.16.840.1.113883.4.1"
_HTML_TAGS = {"paragraph": "p", "caption": "div", "list": "ul", "item": "li", "linkhtml": "a"}


def is_document(text: str) -> bool:
    """Returns whether a text starts as a CDA document does."""
    return bool(re.match(START, text))


def cells_of(document: Element) -> dict[str, Any]:
    """Returns the document's `text` and COLUMNS. Raises UnreadableError if it has no text."""
    patient_ids = document.findall("recordtarget/patientrole/id")
    patient_ids.sort(key=lambda found: found.get("root") == _SOCIAL_SECURITY)
    replaced = document.findall("relateddocument[@typeCode='RPLC']/parentdocument/id")
    return {
        "text": text_of_document(document),
        "document": _full_ids(document.findall("id")),
        "patient_id": _identifier(patient_ids),
        "date": _attribute(document, "effectivetime", "value"),
        "type": _attribute(document, "code", "displayName") or _attribute(document, "code", "code"),
        "replaces": _full_ids(replaced),
    }


def text_of_document(document: Element) -> str:
    """Returns the sections under their titles, or the attachment that is the document's body."""
    attachment = document.find("component/nonxmlbody/text")
    if attachment is None:
        return "\n\n".join(
            _sections(document.findall("component/structuredbody/component/section"))
        )
    data = "".join(attachment.itertext())
    content_type = attachment.get("mediaType")
    if attachment.get("compression") or media_type(content_type)[0] not in READABLE:
        raise UnreadableError("not_text")
    if not data.strip():
        raise UnreadableError("attachment_has_no_data")
    if attachment.get("representation") == "B64":
        return text_of_attachment(data, content_type)
    return data


def _sections(sections: list[Element], outer_title: str = "") -> Iterator[str]:
    for section in sections:
        title = _title(section) or outer_title
        narrative = "\n".join(map(_narrative, section.findall("text"))).strip()
        inner = section.findall("component/section")
        # Under "Family History", a section "Father" must still read as family history.
        is_own_section = not re.search("(?i)family|allerg", outer_title) or title == outer_title
        if not is_own_section:
            narrative = narrative and f"{title}, {narrative}"
            title = outer_title
        if narrative:
            yield f"{title or 'Untitled'}:\n{narrative}"  # without one, the last would run on
        yield from _sections(inner, title)


def _title(section: Element) -> str:
    written = "".join(text for title in section.findall("title") for text in title.itertext())
    title = written.strip() or _attribute(section, "code", "displayName") or ""
    return " ".join(title.split()).rstrip(":")


def _narrative(text: Element) -> str:
    """Returns a narrative block's plain text. It is HTML but for the names of its tags."""
    for element in text.iter():
        if element.get("revised") == "delete":
            element.tag = "del"
        elif element.tag == "content":
            element.tag = "span"
            # Writers set one after another without a space, as two cells of a line.
            element.text = re.sub("^(?=[A-Z])", " ", element.text or "")
        element.tag = _HTML_TAGS.get(
            element.tag, element.tag if element.tag in defs.tags else "span"
        )
        element.attrib.clear()
    text.tag = "div" if len(text) else "pre"  # a narrative without tags keeps its lines
    text.tail = None
    return text_of_html(f"<div>{tostring(text, 'unicode', method='html')}</div>")


def _identifier(ids: list[Element]) -> str | None:
    """Returns the first id: its extension, or else its root, which is then the whole id."""
    extensions = [found.get("extension") for found in ids]
    roots = [found.get("root") for found in ids if not found.get("nullFlavor")]
    return next(filter(None, extensions + roots), None)


def _full_ids(ids: list[Element]) -> str | None:
    return "\n".join(f"{found.get('root')} {found.get('extension')}" for found in ids) or None


def _attribute(parent: Element, path: str, name: str) -> str | None:
    element = parent.find(path)
    return None if element is None else element.get(name)
