"""Excel workbooks: a table for each visible sheet, or for the one that input.table names."""

import io
import re
import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from xml.etree.ElementTree import ParseError

from clintopics.schemas.errors import InputError, did_you_mean
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.files import InputFile, open_zip
from clintopics.tasks.ingest.sources.base import Source
from clintopics.tasks.ingest.sources.grids import GridSource, is_filled

_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005F|FFF[EF])_")
_OLD_FORMAT = b"\xd0\xcf\x11\xe0"
_MOST_ROWS = 1 << 20  # Excel's own limit


class _Sheet(GridSource):
    format = "excel"
    pads_rows = True
    damage = (KeyError, IndexError, ValueError, TypeError, ParseError)

    def __init__(self, file: InputFile, settings: InputSettings, sheet: str = "") -> None:
        super().__init__(file, settings)
        self._sheet = sheet
        if sheet:
            self.name, self.named = f"{self.name}/{sheet}", False

    @abstractmethod
    def sheets(self) -> dict[str, bool]:
        """Whether each is visible."""


class _XlsxSheet(_Sheet):
    """openpyxl streams the rows, and with defusedxml installed it refuses entities."""

    @contextmanager
    def _book(self) -> Iterator[Any]:
        import openpyxl

        with self.file.open_seekable() as stream:
            open_zip(stream, str(self.file.path))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about styles and extensions
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            yield book

    def sheets(self) -> dict[str, bool]:
        with self._book() as book:
            return {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}

    def _rows(self) -> Iterator[Sequence[Any]]:
        with self._book() as book:
            sheet = book[self._sheet]
            sheet.reset_dimensions()  # some writers state them wrongly
            for number, cells in enumerate(sheet.iter_rows()):
                if number >= _MOST_ROWS:
                    raise ValueError
                if len(cells) > limits.COLUMNS:
                    filled = (n for n, cell in enumerate(cells, 1) if cell.value is not None)
                    limits.check_columns(self.name, max(filled, default=0))
                row = [_xlsx_value(cell) for cell in cells[: limits.COLUMNS]]
                if is_filled(row):
                    yield row


def _xlsx_value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # 7, shown as 007
    return value


class _XlsSheet(_Sheet):
    def _book(self) -> Any:
        import xlrd

        with self.file.open() as stream:
            content = stream.read()
        try:
            return xlrd.open_workbook(
                file_contents=content, logfile=io.StringIO(), ragged_rows=True
            )
        except Exception:  # xlrd raises all kinds
            raise InputError(
                f"{self.file.path} is damaged or protected by a password. Save a plain copy."
            ) from None

    def sheets(self) -> dict[str, bool]:
        return {sheet.name: not sheet.visibility for sheet in self._book().sheets()}

    def _rows(self) -> Iterator[Sequence[Any]]:
        import xlrd

        book = self._book()
        read = {
            xlrd.XL_CELL_DATE: lambda days: xlrd.xldate_as_datetime(days, book.datemode),
            xlrd.XL_CELL_BOOLEAN: bool,
            xlrd.XL_CELL_ERROR: xlrd.error_text_from_code.get,
        }
        for cells in book.sheet_by_name(self._sheet).get_rows():
            row = [read[c.ctype](c.value) if c.ctype in read else c.value for c in cells]
            if is_filled(row):
                yield row


def open_workbook(file: InputFile, settings: InputSettings) -> list[Source]:
    book: _Sheet = _XlsxSheet(file, settings)
    with book.explained():
        with file.open() as stream:
            if stream.read(4) == _OLD_FORMAT:
                book = _XlsSheet(file, settings)
        visible = book.sheets()
    if settings.table and settings.table not in visible:
        raise InputError(
            f"{file.path} has no sheet {settings.table!r}.{did_you_mean(settings.table, visible)} "
            f"Its sheets are: {', '.join(visible)}."
        )
    chosen = [settings.table] if settings.table else [name for name in visible if visible[name]]
    sheets: list[Source] = [type(book)(file, settings, name) for name in chosen or visible]
    return [sheet for sheet in sheets if not sheet.empty] or sheets[:1]
