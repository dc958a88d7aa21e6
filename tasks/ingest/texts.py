"""The notes' texts: makes them plain, joins those of several columns, and takes their digests."""

import hashlib

import polars as pl

from clintopics.tasks.ingest.cells import SPREADSHEET_ERRORS, TYPED, single_spaced
from clintopics.tasks.ingest.documents import plain
from clintopics.tasks.ingest.documents.markup import UnreadableError

_NO_TEXT = ["", "NULL", "\\N", "NA", "NaN", "nan"]
_SHORT = 10  # bytes, enough for any of those and for a spreadsheet's error
_TEXT = pl.col("text")


def plain_texts(cells: pl.Series) -> pl.DataFrame:
    """Returns each cell's plain `text`, or the `text_fault` for which it has none."""
    is_structured = _TEXT.str.contains(r"^[\[{]") & _TEXT.str.ends_with(TYPED)
    texts = cells.to_frame("text").with_columns(
        text_fault=pl.when(is_structured).then(pl.lit("text_is_not_a_string")),
        is_wrapped=_TEXT.str.contains(plain.SIGNS_AT_THE_START)
        | _TEXT.str.contains(plain.SIGNS_ANYWHERE),
    )
    rows = texts["is_wrapped"].arg_true()
    texts = texts.select(_TEXT.str.strip_suffix(TYPED), "text_fault")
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
    spaced = texts.select(single_spaced(_TEXT)).to_series()
    content = _digests(texts["text"])
    differing = (spaced != texts["text"]).arg_true()
    digest = content.clone().scatter(differing, _digests(spaced.gather(differing)))

    short = pl.when(_TEXT.str.len_bytes() < _SHORT).then(_TEXT.str.head(_SHORT))
    is_error = short.str.to_lowercase().is_in(SPREADSHEET_ERRORS)  # Excel took it for a formula
    fault = pl.coalesce(
        "text_fault",
        pl.when((spaced == "") | short.is_in(_NO_TEXT)).then(pl.lit("empty_text")),
        pl.when(is_error).then(pl.lit("spreadsheet_error")),
    )
    length = _TEXT.str.len_chars()
    return texts.with_columns(text_fault=fault, length=length, digest=digest, content=content)


def _digests(texts: pl.Series) -> pl.Series:
    encoded = texts.cast(pl.Binary).to_list()
    digests = [hashlib.blake2b(text, digest_size=8).digest() for text in encoded]
    return pl.Series(digests, dtype=pl.Binary)
