"""The plain text of HTML and RTF, and of attachments in any of the three."""

import base64
import re
from email.message import Message

import html_text
from lxml import etree, html
from lxml.html import defs
from striprtf.striprtf import font_table_group, rtf_to_text

from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.encodings import decoded

# These patterns are for both Python and Polars. An opening tag alone does not make HTML, since
# plain notes have things like <i> and <NAME>.
RTF = r"\{\\rtf\d?[\\ {\r\n]"
HTML = (
    r"(?i)</(?:p|div|span|t[dhr]|li|[ou]l|d[dt]|[biu]|strong|em|font|h[1-6]|pre|table|body|html)>"
    r"|<(?:br|p|div|html|body|!doctype)(?:\s[^<>]*[=\"'][^<>]*|\s+html|\s*/)?>|&nbsp;"
)
BINARY_START = r"^\s*(?:%PDF-|JVBERi0|PK\x03\x04|data:[\w.+-]+/[\w.+-]+;base64,)"
CONTROL_CHARACTER = r"[\x00-\x08\x0e-\x19]"

# The media types that can be read, the best first.
READABLE = (
    "text/plain",
    "text/markdown",
    "text/html",
    "application/xhtml+xml",
    "application/xhtml",
    "text/rtf",
    "application/rtf",
)

_UNSEEN_TAGS = ("head", "title", "script", "style", "del", "s", "strike")
_INLINE_TAGS = ("a", "b", "i", "u", "em", "strong", "span", "font", "sub", "sup", "small", "mark")
_BLOCK_TAG = re.compile(r"(?i)<(?:p|div|li|tr|d[dt]|h[1-6]|html|body)\b")
_TAG_NAME = "|".join([*sorted(defs.tags), r"\w+[:-][\w-]+"])  # the last as in Word's <o:p>
_NOT_A_TAG = re.compile(rf"(?i)<(?!/?(?:{_TAG_NAME})(?:\s[^<>]*)?/?>|[!?])")
_LINE_END_OUTSIDE_TAGS = re.compile(r"(?i)(<br[^<>]*>\s*?\n|<[^<>]*>)|\n")
_HIDING_STYLE = re.compile(r"(?i)display\s*:\s*none|visibility\s*:\s*hidden|line-through")
_CONDITIONAL_RULES = re.compile(r"@[^{}]{0,200}\{(?:[^{}]*\{[^{}]*\})*")
_STRUCK_OUT_RTF = re.compile(r"\\(strike|deleted|v)\b[^{}]{0,5000}?(?:\\\1[0]|(?=\}|\\plain))")
_PARSER = html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
_FONT = re.compile(r"\\f(\d{1,9})[^;{}]{0,60}?\\fcharset(\d{1,3})")
_IS_TOO_DEEP = etree.XPath(f"boolean({'/*' * (limits.NESTING + 1)})")
_SAMPLE = 4096
_PLACE = "The input"


class UnreadableError(Exception):
    """A document has no text that can be read. `reason` is for the table `rejected`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def is_binary(text: str, *, tolerated: int = 0) -> bool:
    """Returns whether the text is a PDF, an image or the like, read as if it were text."""
    start = text[:_SAMPLE]
    controls = len(re.findall(CONTROL_CHARACTER, start))
    return controls > max(tolerated, len(start) / 50) or bool(re.match(BINARY_START, start))


def text_of_html(markup: str) -> str:
    """Returns the words that a browser would show, with a line for each block."""
    limits.check_parts(_PLACE, markup.count("<"), "tags")
    markup = _NOT_A_TAG.sub("&lt;", markup)  # as in "BP <normal" or "allergic to <SULFA>"
    if not _BLOCK_TAG.search(markup):  # plain text with a few bold words keeps its lines
        markup = _LINE_END_OUTSIDE_TAGS.sub(lambda found: found[1] or "<br>", markup)
    try:
        tree = html.document_fromstring(markup.encode(errors="replace"), _PARSER)
    except etree.LxmlError:  # it is empty
        return ""
    # Markup can give any character, and lxml refuses to be given a control character back.
    for element in tree.iter():
        element.text = element.text and _printable(element.text)
        element.tail = element.tail and _printable(element.tail)

    for hidden in _hidden_elements(tree):
        hidden.clear(keep_tail=True)
    for box in tree.xpath("//input[@type='checkbox' or @type='radio']"):
        box.tail = f" {'☒' if 'checked' in box.attrib else '☐'} {box.tail or ''}"
    for power in tree.iter("sup"):
        power.text = re.sub(r"^(?=-?\d)", "^", power.text or "")
    etree.strip_elements(tree, *_UNSEEN_TAGS, with_tail=False)
    etree.strip_tags(tree, *_INLINE_TAGS)  # or hyper<b>tension</b> would become two words
    if _IS_TOO_DEEP(tree):
        raise limits.too_deep(_PLACE)
    for block in list(tree.iter("pre")):
        for line_end in block.iter("br"):
            line_end.text = "\n"
        lines = "".join(block.itertext()).splitlines()
        block.clear(keep_tail=True)
        for line in lines:
            etree.SubElement(block, "div").text = line
    for row in tree.iter("tr"):
        for cell in row[:-1]:
            cell.tail = " | "
    return str(html_text.etree_to_text(tree))


def _hidden_elements(tree: html.HtmlElement) -> list[html.HtmlElement]:
    """Returns the elements that their own style, or that of their class, hides or strikes out."""
    classes = set()
    for style in tree.iter("style"):
        # The rules inside @media and the like hold only on some screens.
        for rule in _CONDITIONAL_RULES.sub("", style.text or "").split("}"):
            selectors, _, declarations = rule.partition("{")
            if _HIDING_STYLE.search(declarations):
                classes.update(re.findall(r"(?:^|,)\s*\w*\.([\w-]+)\s*(?=,|$)", selectors))
    return [
        element
        for element in tree.xpath("//*[@style or @class or @hidden]")
        if "hidden" in element.attrib
        or _HIDING_STYLE.search(element.get("style", ""))
        or not classes.isdisjoint(element.get("class", "").split())
    ]


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", text)


def text_of_rtf(markup: str) -> str:
    """Returns the text of each RTF document in the markup, and what stands before the first."""
    before, *documents = re.split(f"(?={RTF})", markup)
    texts = [before.strip(), *map(_text_of_one_rtf, documents)]
    return "\n".join(filter(None, texts))


def _text_of_one_rtf(document: str) -> str:
    # striprtf's patterns for links and fonts swallow text, or take hours on a damaged file. So it
    # is given links that they do not match, and only the fonts' character sets.
    document = re.sub(r"(?i)(\\fldinst)\{", r"\1 {", document)
    document = _STRUCK_OUT_RTF.sub(" ", document)
    fonts = font_table_group(document)  # type: ignore[no-untyped-call]
    if fonts:
        short = "".join(rf"\f{n}\fcharset{charset} a;" for n, charset in _FONT.findall(fonts))
        document = document.replace(fonts, rf"{{\fonttbl{short}}}", 1)
    try:
        text = rtf_to_text(document, errors="replace")  # type: ignore[no-untyped-call]
    except (ValueError, TypeError, LookupError, OverflowError):
        raise UnreadableError("not_text") from None
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins the pairs
    return str(text).replace("|\n", "\n").replace("\xad", "").replace("\xa0", " ").strip()


def media_type(content_type: object) -> tuple[str, str | None]:
    """Returns the type and the character set in a text such as "text/plain; charset=utf-8"."""
    header = Message()
    header["content-type"] = " ".join(str(content_type or "text/plain").split())
    return header.get_content_type(), header.get_content_charset()


def text_of_attachment(data: object, content_type: object) -> str:
    """Returns the plain text of an attachment in base64. Raises UnreadableError if it has none."""
    kind, charset = media_type(content_type)
    if kind not in READABLE:
        raise UnreadableError("attachment_is_not_text")
    try:
        packed = "".join(str(data).split()).rstrip("=")
        content = base64.b64decode(packed + "=" * (-len(packed) % 4), b"-_", validate=True)
        text = decoded(content, charset)
    except (ValueError, LookupError):
        raise UnreadableError("attachment_is_damaged") from None
    if "html" in kind:
        return text_of_html(text)
    return text_of_rtf(text) if "rtf" in kind else text
