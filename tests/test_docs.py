import re
import runpy
import shutil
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


@pytest.mark.slow
def test_the_walkthrough_leads_to_its_finding(real_data, prefect, cli, tmp_path, monkeypatch):
    (tmp_path / "vaers").mkdir()
    for name in re.findall(r"`(\d+VAERSData.zip)`", page("walkthrough")):
        shutil.copy(real_data / "vaers" / name, tmp_path / "vaers")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page("walkthrough"), re.DOTALL))
    for command in blocks["sh"].splitlines():
        cli(*command.split()[1:], env=prefect.environment)
    monkeypatch.chdir(tmp_path)
    exec(blocks["python"], found := {})
    terms = found["run"].topic_terms.filter(topic_id=found["topic"], rank=1)["term"]
    assert "chest" in " ".join(terms)
    assert found["effects"]["value"][0] == "SMALL"
    assert found["trend"]["period"][0].year == 2003
