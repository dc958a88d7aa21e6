"""Lays a run's mentions out as the table NOTE_NLP of the OMOP Common Data Model, version 5.4."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import CONTEXTS
from clintopics.tasks.execution.progress import log
from clintopics.tasks.workspace.files import atomic_write
from clintopics.tasks.workspace.run_folder import RunFolder

_AROUND = 80  # characters of a snippet on either side of its mention
_SHORT_TEXT = 250  # characters of the model's varchar columns
_LONG_TEXT = 2000
_NO_CONCEPT = 0  # OMOP's id for "no matching concept"
_FORMULA_START = r"^[=+\-@\t\r]"


def write_note_nlp(run: RunFolder, file: Path) -> int:
    """Writes the table as CSV or Parquet, by the file's name. Returns the number of rows."""
    if file.suffix.lower() not in (".csv", ".parquet"):
        raise SettingsError(f"The output {file} must end in .csv or .parquet.")
    if not run.has("mentions"):
        raise SettingsError(f"The run {run.run_id} has no mentions. Make a whole run first.")
    if file.exists() and not _is_earlier_export(file):
        raise SettingsError(f"{file} exists, and is no table NOTE_NLP. Choose another name.")
    count = 0
    with atomic_write(file) as unfinished, unfinished.open("wb") as stream:
        unfinished.chmod(0o600)  # it holds patients' text
        writer = None
        for rows in _parts(run):
            if file.suffix.lower() == ".csv":
                _as_spreadsheet_text(rows).write_csv(stream, include_header=not stream.tell())
                stream.flush()
            else:
                table: pa.Table = rows.to_arrow()
                writer = writer or pq.ParquetWriter(stream, table.schema, compression="zstd")
                writer.write(table)
            count += len(rows)
        if writer:
            writer.close()
    return count


def _is_earlier_export(file: Path) -> bool:
    scan = pl.scan_csv if file.suffix.lower() == ".csv" else pl.scan_parquet
    try:
        return "note_nlp_id" in scan(file, glob=False).collect_schema()
    except (OSError, pl.exceptions.PolarsError):
        return False


def _parts(run: RunFolder) -> Iterator[pl.DataFrame]:
    as_number = pl.col("note_id").cast(pl.Int64, strict=False)
    is_number = as_number.cast(pl.String).eq_missing(pl.col("note_id"))  # which 007 is not
    has_numbers = run.scan("notes").select(is_number.all()).collect().item()
    if not has_numbers:
        log.warning(
            "Warning: OMOP's note_id is a whole number, and some ids of these notes are not. They "
            "are written as they are, so map them to those of your table NOTE before loading."
        )
    first = 1
    for part in run.parts():
        texts = run.read("notes", part, ["note_id", "text"]).rename({"text": "note"})
        mentions = run.read("mentions", part).join(texts, on="note_id", maintain_order="left")
        rows = _rows(mentions, run, first)
        yield rows.with_columns(as_number) if has_numbers else rows
        first += len(rows)


def _rows(mentions: pl.DataFrame, run: RunFolder, first: int) -> pl.DataFrame:
    flags = [pl.col(context) for context in CONTEXTS if context in mentions.columns]
    # The mentions of the first release have no `present`. OMOP counts the past as existing.
    others = [flag for flag in flags if flag.meta.output_name() != "historical"]
    is_allergen = pl.lit(False)
    if "present" in mentions.columns:
        is_allergen = ~pl.col("present") & ~pl.any_horizontal(flags)
    exists = ~pl.any_horizontal(*others, is_allergen)

    described = ["phrase", "group", "section", "concept_id", "icd10", "cui"]
    pairs = [
        pl.format(f"{name}={{}}", pl.col(name).cast(pl.String).str.replace_all("[,=]", ""))
        for name in described
        if name in mentions.columns
    ]
    pairs += [pl.format(f"{flag.meta.output_name()}={{}}", flag) for flag in flags]
    start = (pl.col("start") - _AROUND).clip(lower_bound=0)
    snippet = pl.col("note").str.slice(start, pl.col("end") + _AROUND - start)
    concept = pl.col("concept_id").str.extract(r"^OMOP:(\d+)$").cast(pl.Int64)
    return mentions.select(
        note_nlp_id=pl.int_range(pl.len()) + first,
        note_id="note_id",
        section_concept_id=pl.lit(None, pl.Int64),
        snippet=snippet.str.replace_all(r"\s+", " ").str.head(_SHORT_TEXT),
        offset=pl.col("start").cast(pl.String),
        lexical_variant=pl.col("text").str.replace_all(r"\s+", " ").str.head(_SHORT_TEXT),
        note_nlp_concept_id=concept.fill_null(_NO_CONCEPT),
        note_nlp_source_concept_id=concept.fill_null(_NO_CONCEPT),
        nlp_system=pl.lit(f"clintopics {version('clintopics')}"),
        nlp_date=pl.lit(run.started.date()),
        nlp_datetime=pl.lit(run.started.replace(tzinfo=None)),
        term_exists=pl.when(exists).then(pl.lit("Y")).otherwise(pl.lit("N")),
        term_temporal=pl.when("historical").then(pl.lit("past")).otherwise(pl.lit("present")),
        term_modifiers=pl.concat_str(pairs, separator=",", ignore_nulls=True).str.head(_LONG_TEXT),
    )


def _as_spreadsheet_text(rows: pl.DataFrame) -> pl.DataFrame:
    """Puts an apostrophe before the cells that a spreadsheet would run as a formula."""
    texts = [
        name for name in ("note_id", "snippet", "lexical_variant") if rows[name].dtype == pl.String
    ]
    return rows.with_columns(
        pl.col(texts).str.replace(_FORMULA_START, "'$0").str.head(_SHORT_TEXT),
        pl.col("nlp_datetime").dt.to_string("%Y-%m-%d %H:%M:%S"),
    )
