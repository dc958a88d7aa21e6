import csv
import gzip
import io
import json
import sqlite3
import zipfile
from contextlib import closing
from xml.sax.saxutils import escape, quoteattr

import openpyxl
import polars as pl
import pytest
import xlwt
from openpyxl.utils.escape import escape as excel_escape

from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.ingest.reading import Reading


@pytest.fixture
def read(tmp_path):
    """Reads the content as a file; returns the reading, its notes and its rejections."""

    def read(content, name="notes.csv", **given):
        if content is not None:
            path = tmp_path / name
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        overrides = {"input": {"paths": name, **given}}
        reading = Reading(load_settings(None, overrides, overrides_folder=tmp_path).input)
        notes = list(reading.notes())
        rejected = reading.accounts.rejected.select("record", "reason").rows()
        assert sum(note.lines for note in notes) + len(rejected) == reading.accounts.records
        return reading, notes, rejected

    return read


@pytest.fixture
def put(tmp_path):
    """Writes files, given by their paths below the test's folder."""

    def put(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )

    return put


class Encode:
    """Rows, the first of them the header, as the bytes of each format."""

    def __call__(self, rows, name):
        inner, _, suffix = name.rpartition(".")
        if suffix == "gz":
            return gzip.compress(self(rows, inner))
        if suffix == "zip":
            return self.zipped({inner: self(rows, inner)})
        return getattr(self, suffix)(rows)

    def zipped(self, files):
        with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return output.getvalue()

    def records(self, rows):
        return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]

    def csv(self, rows, **dialect):
        csv.writer(output := io.StringIO(), **dialect).writerows(rows)
        return output.getvalue().encode()

    def tsv(self, rows):
        return self.csv(rows, delimiter="\t")

    def json(self, rows):
        return json.dumps(self.records(rows), indent=1).encode()

    def jsonl(self, rows):
        return "\n".join(json.dumps(r, ensure_ascii=False) for r in self.records(rows)).encode()

    def parquet(self, rows):
        pl.DataFrame(self.records(rows)).write_parquet(output := io.BytesIO())
        return output.getvalue()

    def xlsx(self, rows, **other_sheets):
        book = openpyxl.Workbook()
        for title, content in {**other_sheets, "Notes": rows}.items():
            sheet = book.create_sheet(title)
            for y, row in enumerate(content, 1):
                for x, value in enumerate(row, 1):
                    cell = sheet.cell(y, x, excel_escape(value) if type(value) is str else value)
                    cell.data_type = "s" if type(value) is str else cell.data_type
        book.save(output := io.BytesIO())
        return output.getvalue()

    def xls(self, rows):
        book = xlwt.Workbook()
        sheet = book.add_sheet("Notes")
        for y, row in enumerate(rows):
            for x, value in enumerate(row):
                sheet.write(y, x, value)
        book.save(output := io.BytesIO())
        return output.getvalue()

    def db(self, rows, **other_tables):
        with closing(sqlite3.connect(":memory:")) as database:
            for table, (header, *body) in {**other_tables, "notes": rows}.items():
                database.execute(f"CREATE TABLE {table} ({', '.join(header)})")
                marks = ", ".join("?" * len(header))
                database.executemany(f"INSERT INTO {table} VALUES ({marks})", body)
            database.commit()
            return database.serialize()

    def xml(self, rows):
        body = "".join(
            f"<RECORD ID={quoteattr(key)}><TEXT>{escape(text, {chr(13): '&#13;'})}</TEXT></RECORD>"
            for key, text in rows[1:]
        )
        return f"<ROOT>{body}</ROOT>".encode()


@pytest.fixture(scope="session")
def encode():
    return Encode()
