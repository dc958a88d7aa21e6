import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import clintopics
from clintopics.schemas.tables import TABLES, notes_schema


def test_every_table_has_its_schema_and_reads_in_polars_pandas_and_duckdb(example_run):
    latest = example_run.path.parents[1] / "latest"
    for table, schema in (
        TABLES | {"notes": notes_schema(example_run.manifest["metadata"])}
    ).items():
        assert all(pq.read_schema(part).equals(schema) for part in (latest / table).iterdir())
        frame = pl.read_parquet(f"{latest}/{table}/*.parquet")
        assert set(frame["run_id"]) <= {example_run.run_id}
        (count,) = duckdb.execute(
            "select count(*) from read_parquet(?)", [f"{latest}/{table}/*.parquet"]
        ).fetchone()
        assert len(frame) == len(pd.read_parquet(latest / table)) == count
    assert {entry.name for entry in latest.iterdir()} == {
        *TABLES,
        "checksums.json",
        "manifest.json",
        "report.html",
        "models",
        "ledger",
        "recipe",
    }


def test_a_new_run_becomes_current_and_the_old_one_stays(stages, small_settings, tmp_path):
    first, second = (stages(small_settings | {"models": ["tpm"]}, cold=True) for _ in range(2))
    moved = (tmp_path / "workspace").rename(tmp_path / "moved")
    assert clintopics.load(moved).run_id == second.run_id
    assert len(clintopics.load(moved, run_id=first.run_id).topics) == 4


@pytest.mark.parametrize("shared", [False, True])
def test_only_tables_without_text_can_be_opened_to_the_group(
    stages, small_settings, tmp_path, shared
):
    run = stages(small_settings | {"models": ["tpm"], "share_tables": shared})
    paths = [tmp_path / "workspace", run.path.parent, run.path, *run.path.rglob("*")]
    assert not any(path.stat().st_mode & 0o027 for path in paths)
    readable = {path.name for path in paths if path.stat().st_mode & 0o040}
    assert (
        {"workspace", "runs", run.run_id, "note_topics", "tpm-00000.parquet"} <= readable
    ) == shared
    assert not readable & {"notes", "mentions", "corpus", "rejected", "models", "ledger", "recipe"}
    assert bool(readable) == shared
