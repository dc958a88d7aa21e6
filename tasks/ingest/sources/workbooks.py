"""Excel workbooks: a table for each visible sheet, or for the one that input.table names."""

import io
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from xml.etree.ElementTree import ParseError

from clintopics.schemas.errors import InputError, did_you_mean
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.files import InputFile, open_zip
from clintopics.tasks.ingest.sources.base import Source, explained
from clintopics.tasks.ingest.sources.grids import Cells, GridSource, is_filled

_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005F|FFF[EF])_")
_OLD_FORMAT = b"\xd0\xcf\x11\xe0"
_MOST_ROWS = 1 << 20  # Excel's own limit


class _Xlsx:
    """openpyxl streams the rows, and with defusedxml installed it refuses entities."""

    def __init__(self, file: InputFile, content: bytes) -> None:
        self._content = io.BytesIO(content)
        self._place = str(file.path)
        open_zip(self._content, self._place)

    def sheets(self) -> dict[str, bool]:
        """Returns whether each sheet is visible, without parsing any cell."""
        from openpyxl.reader.excel import ExcelReader

        reader: Any = ExcelReader(self._content, read_only=True)
        reader.read_manifest()
        reader.read_workbook()
        found = reader.parser.find_sheets()
        return {s.name: s.state == "visible" for s, link in found if "chartsheet" not in link.Type}

    @cached_property
    def _book(self) -> Any:
        import openpyxl

        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            return openpyxl.load_workbook(self._content, read_only=True, data_only=True)

    def grid(self, name: str) -> Iterator[Cells]:
        sheet = self._book[name]
        sheet.reset_dimensions()  # some writers state them wrongly
        for number, cells in enumerate(sheet.iter_rows()):
            if number >= _MOST_ROWS:
                raise ValueError
            if any(cell.value is not None for cell in cells[limits.COLUMNS :]):
                limits.check_columns(self._place, len(cells))
            yield [_xlsx_value(cell) for cell in cells[: limits.COLUMNS]]


def _xlsx_value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # 7, shown as 007
    return value


class _Xls:
    def __init__(self, file: InputFile, content: bytes) -> None:
        import xlrd

        try:
            self._book = xlrd.open_workbook(
                file_contents=content, logfile=io.StringIO(), ragged_rows=True
            )
        except Exception:  # xlrd raises all kinds
            raise InputError(
                f"{file.path} is damaged or protected by a password. Save a plain copy."
            ) from None

    def sheets(self) -> dict[str, bool]:
        return {sheet.name: not sheet.visibility for sheet in self._book.sheets()}

    def grid(self, name: str) -> Iterator[Cells]:
        import xlrd

        read = {
            xlrd.XL_CELL_DATE: lambda days: xlrd.xldate_as_datetime(days, self._book.datemode),
            xlrd.XL_CELL_BOOLEAN: bool,
            xlrd.XL_CELL_ERROR: xlrd.error_text_from_code.get,
        }
        for cells in self._book.sheet_by_name(name).get_rows():
            yield [read[c.ctype](c.value) if c.ctype in read else c.value for c in cells]


class _Sheet(GridSource):
    format = "excel"
    pads_rows = True
    damage = (KeyError, IndexError, ValueError, TypeError, ParseError)

    def __init__(
        self, file: InputFile, settings: InputSettings, book: "_Xlsx | _Xls", title: str
    ) -> None:
        super().__init__(file, settings)
        self.name = f"{self.name}/{title}"
        self.named = False
        self._book = book
        self._title = title

    def _grid(self) -> Iterator[Cells]:
        return filter(is_filled, self._book.grid(self._title))


def open_workbook(file: InputFile, settings: InputSettings) -> list[Source]:
    """Returns a source for each sheet that is to be read."""
    with explained(str(file.path), _Sheet.format, _Sheet.damage):
        with file.open() as stream:
            content = stream.read()
        book = _Xls(file, content) if content.startswith(_OLD_FORMAT) else _Xlsx(file, content)
        is_visible = book.sheets()
    if settings.table and settings.table not in is_visible:
        hint = did_you_mean(settings.table, is_visible)
        raise InputError(
            f"{file.path} has no sheet {settings.table!r}.{hint} "
            f"Its sheets are: {', '.join(is_visible)}."
        )
    titles = [settings.table] if settings.table else list(filter(is_visible.get, is_visible))
    return [_Sheet(file, settings, book, title) for title in titles or is_visible]
