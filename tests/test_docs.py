import re
import runpy
from pathlib import Path

import pytest

from clintopics.schemas.tables import TABLES

CHECKOUT = Path(__file__).parents[1]


def page(name):
    return (CHECKOUT / f"docs/{name}.md").read_text(encoding="utf-8")


def test_the_table_of_settings_is_current():
    table = runpy.run_path(CHECKOUT / "scripts/settings_table.py")["table"]()
    assert page("settings").endswith(table), "run scripts/settings_table.py"


@pytest.mark.parametrize("table", TABLES)
def test_every_column_is_listed(table):
    listed = re.search(rf"^\| `{table}` \| `(.*?)`", page("tables"), re.MULTILINE)[1]
    assert [*listed.split(", "), "run_id"] == TABLES[table].names


def test_the_examples_on_tables_print_results(example_run, monkeypatch, capsys):
    monkeypatch.chdir(example_run.path.parents[2])
    examples = re.findall(r"```python\n(.*?)```", page("tables"), re.DOTALL)
    for example, expected in zip(examples, ["(1_200, 3)", "phrase", "10 rows"], strict=True):
        exec(example, {})
        assert expected in capsys.readouterr().out
