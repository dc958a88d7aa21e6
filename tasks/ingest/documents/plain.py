"""Finds the notes that are not plain text as they stand, and makes them so."""

import io
import re
from xml.etree.ElementTree import ParseError

from clintopics.tasks.ingest.documents import cda, hl7v2, markup
from clintopics.tasks.ingest.documents.markup import UnreadableError
from clintopics.tasks.ingest.sources.xml_files import parse_xml

_BASE64_START = r"^\s*(?:\\x)?[A-Za-z0-9+/_-]{40}"
_BASE64 = re.compile(r"(?=.*[A-Za-z])(?=.*\d)(?:\\x)?[A-Za-z\d+/_\r\n-]+={0,2}")  # or hexadecimal
_PLACE = "The input"

# A text that has none of these patterns is plain. Each is quick for Polars to look for.
SIGNS = (
    f"{markup.BINARY_START}|{_BASE64_START}",
    r"MSH[^\w\s]{6}",
    f"(?s)^.{{0,64}}{markup.CONTROL_CHARACTER}",
    markup.RTF,
    "<[A-Za-z/!]",
    "&nbsp;",
)


def plain_text(text: str) -> str:
    """Returns a note's text without its wrapping. Raises UnreadableError if it is not text."""
    if text.startswith("\ufeff") and (hl7v2.is_message(text[1:]) or cda.is_document(text[1:])):
        text = text[1:]
    if hl7v2.is_message(text):
        text = _text_of_messages(text)
    elif cda.is_document(text):
        text = _text_of_document(text)

    is_base64 = re.match(_BASE64_START, text) and _BASE64.fullmatch(text.strip())
    if is_base64 or markup.is_binary(text, tolerated=40):
        raise UnreadableError("not_text")
    if re.search(markup.RTF, text):
        return markup.text_of_rtf(text)
    return markup.text_of_html(text) if re.search(markup.HTML, text) else text


def _text_of_messages(text: str) -> str:
    records = list(hl7v2.records(io.StringIO(text, newline=""), _PLACE))
    texts = [cells["text"] for cells, fault in records if not fault]
    if not texts:
        raise UnreadableError(next((fault for _, fault in records if fault), "empty_text"))
    return "\n\n".join(texts)


def _text_of_document(text: str) -> str:
    content = re.sub(r"^\s*<\?xml\s[^>]*>", "", text).encode()  # its encoding no longer holds
    try:
        return cda.text_of_document(parse_xml(io.BytesIO(content), _PLACE))
    except ParseError:
        raise UnreadableError("invalid_xml") from None
