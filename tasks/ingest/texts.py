"""The notes' texts: makes them plain, joins those of several columns, and takes their digests."""

from hashlib import blake2b

import polars as pl

from clintopics.tasks.ingest.cells import SPREADSHEET_ERRORS, TYPED
from clintopics.tasks.ingest.documents import plain
from clintopics.tasks.ingest.documents.markup import UnreadableError

_NO_TEXT = ["", "NULL", "\\N", "NA", "NaN", "nan"]
_SHORT = 10  # bytes, enough for any of those and for a spreadsheet's error
_TO_SPACES = bytes.maketrans(b"\t\n\v\f\r\x1c\x1d\x1e\x1f", b" " * 9)
_TEXT = pl.col("text")


def plain_texts(cells: pl.Series) -> pl.DataFrame:
    """Returns each cell's plain `text`, or the `text_fault` for which it has none."""
    is_structured = _TEXT.str.contains(r"^[\[{]") & _TEXT.str.ends_with(TYPED)
    texts = cells.to_frame("text").with_columns(
        text_fault=pl.when(is_structured).then(pl.lit("text_is_not_a_string")),
        is_wrapped=pl.any_horizontal(_TEXT.str.contains(sign) for sign in plain.SIGNS),
    )
    rows = texts["is_wrapped"].arg_true()
    texts = texts.drop("is_wrapped")
    if cells.str.ends_with(TYPED).any():  # a number or a date in the place of a text
        texts = texts.with_columns(_TEXT.str.replace(f"^([0-9:. e+-]+){TYPED}$", "$1"))
    if len(rows):
        plains, faults = zip(*map(_unwrapped, texts["text"].gather(rows)), strict=True)
        texts = texts.with_columns(
            texts["text"].scatter(rows, pl.Series(plains, dtype=pl.String)),
            texts["text_fault"].scatter(rows, pl.Series(faults, dtype=pl.String)),
        )
    return texts


def _unwrapped(text: str) -> tuple[str | None, str | None]:
    try:
        return plain.plain_text(text), None
    except UnreadableError as error:
        return None, error.reason


def as_sections(columns: dict[str, pl.Series]) -> pl.DataFrame:
    """Does as `plain_texts` for several columns, each of which becomes a section under its name."""
    sections = []
    faults = []
    for name, cells in columns.items():
        texts = plain_texts(cells)
        heading = name.replace("_", " ")
        text = pl.lit(texts["text"]).str.strip_chars()
        section = pl.lit(f"{heading[:1].upper()}{heading[1:]}:\n") + text
        sections.append(pl.when(~text.is_in(_NO_TEXT)).then(section))
        faults.append(pl.lit(texts["text_fault"]))
    text = pl.concat_str(sections, separator="\n\n", ignore_nulls=True)
    return pl.select(text=text, text_fault=pl.coalesce(faults))


def measured(texts: pl.DataFrame) -> pl.DataFrame:
    """Adds each text's `length` and digests, and gives an empty one its `text_fault`.

    `content` is a digest of the text to the character, and `digest` is blind to white space. They
    are those of `workspace.digests`, as bytes.
    """
    texts = texts.with_columns(_TEXT.fill_null(""))
    content, digest = (
        pl.Series(digests, dtype=pl.Binary)
        for digests in zip(*map(_digests, texts["text"].cast(pl.Binary).to_list()), strict=True)
    )
    short = pl.when(_TEXT.str.len_bytes() < _SHORT).then(_TEXT.str.head(_SHORT))
    is_error = short.str.to_lowercase().is_in(SPREADSHEET_ERRORS)  # Excel took it for a formula
    fault = pl.coalesce(
        "text_fault",
        pl.when((pl.lit(digest) == pl.lit(_digests(b"")[1])) | short.is_in(_NO_TEXT)).then(
            pl.lit("empty_text")
        ),
        pl.when(is_error).then(pl.lit("spreadsheet_error")),
    )
    length = _TEXT.str.len_chars()
    return texts.with_columns(text_fault=fault, length=length, digest=digest, content=content)


def _digests(text: bytes) -> tuple[bytes, bytes]:
    """Returns the digests of the text as it is, and with single spaces."""
    if text.isascii():  # then this is five times as fast
        spaced = text.translate(_TO_SPACES).strip()
        while b"  " in spaced:
            spaced = spaced.replace(b"  ", b" ")
    else:
        spaced = " ".join(text.decode().split()).encode()
    content = blake2b(text, digest_size=8).digest()
    return content, content if spaced == text else blake2b(spaced, digest_size=8).digest()
