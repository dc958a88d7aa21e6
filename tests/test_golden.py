"""A cold night and a warm night give the tables that scripts/golden_tables.py recorded.

Numbers may differ in their last digits, because processors round sums differently. ProdLDA alone
magnifies that: batch normalisation leaves its biases a gradient of pure rounding error, which Adam
scales up to whole steps. So of ProdLDA, and of the cRNN built on it, only the number of rows and
the perplexities are compared.
"""

import runpy
import tomllib
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clintopics.schemas.tables import TABLES

script = runpy.run_path(Path(__file__).parents[1] / "scripts/golden_tables.py")
GOLDEN = script["GOLDEN"]
ON_PRODLDA = pl.col("model").is_in(["prodlda", "crnn"])


@pytest.fixture(scope="module")
def runs(tmp_path_factory, run_in):
    folder = tmp_path_factory.mktemp("golden")
    settings = tomllib.loads((GOLDEN / "clintopics.toml").read_text("utf-8"))
    found = {}
    for night in script["NIGHTS"]:
        script["read_notes"](night).write_csv(folder / "notes.csv")
        found[night] = run_in(folder, settings | {"input.paths": [folder / "notes.csv"]})
    return found


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("night", script["NIGHTS"])
def test_the_table_is_as_recorded(runs, night, table):
    assert (GOLDEN / night / f"{table}.parquet").exists(), f"run scripts/golden_tables.py {table}"
    expected = pl.read_parquet(GOLDEN / night / f"{table}.parquet")
    found = script["repeatable_table"](runs[night], table)
    assert len(found) == len(expected)
    if table == "metrics":
        perplexity = pl.col("metric").str.ends_with("perplexity")
        assert_frame_equal(found.filter(perplexity), expected.filter(perplexity), rel_tol=1e-2)
    if "model" in found.columns:
        found = found.remove(ON_PRODLDA)
        expected = expected.remove(ON_PRODLDA)
    # A note's weights are stored to four decimals, of which the last may be rounded either way.
    is_rounded = table in ("note_topics", "topic_examples")
    assert_frame_equal(found, expected, rel_tol=1e-3, abs_tol=2e-4 if is_rounded else 1e-5)


def test_the_second_night_starts_warm(runs):
    models = runs["warm"].manifest["models"]
    assert models["tpm"]["start"] == models["metrnn"]["start"] == "warm"
