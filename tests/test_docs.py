import re
import runpy
import shutil
from collections import defaultdict
from pathlib import Path

import polars as pl
import pytest

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def page(name):
    return (CHECKOUT / f"docs/{name}.md").read_text(encoding="utf-8")


def prose(file):
    """The file's Markdown without its code blocks."""
    return re.sub(r"```.*?```", "", file.read_text(encoding="utf-8"), flags=re.DOTALL)


def relative_links(file):
    """The targets of the file's links and images, except addresses on the web."""
    text = re.sub(r"`[^`\n]*`", "", prose(file))
    targets = re.findall(r"\]\(([^)\s]+)\)", text)
    return [target for target in targets if "://" not in target]


def anchors(file):
    """The anchors that GitHub makes of the file's headings."""
    headings = re.findall(r"^#+ (.*)", prose(file), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_every_link_leads_somewhere(file):
    broken = []
    for link in relative_links(file):
        path, _, anchor = link.partition("#")
        target = file.parent / path if path else file
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    linked = {CHECKOUT / link for link in relative_links(readme)}
    assert set(pages) <= linked


def test_the_table_of_settings_is_current():
    table = runpy.run_path(CHECKOUT / "scripts/settings_table.py")["table"]()
    assert page("settings").endswith(table), "run scripts/settings_table.py"


def test_the_page_of_tables_is_current():
    reference = runpy.run_path(CHECKOUT / "scripts/tables_page.py")["reference"]()
    assert page("tables").endswith(reference), "run scripts/tables_page.py"


def test_the_examples_of_analysis_give_right_results(example_run, monkeypatch):
    monkeypatch.chdir(example_run.path.parents[2])
    found = {}
    for example in re.findall(r"```python\n(.*?)```", page("analysis"), re.DOTALL):
        exec(example, own := {})  # each must stand alone
        found |= own
    assert found["main_topics"]["note_id"].n_unique() == len(found["main_topics"]) == 1200
    assert found["topics_of_a_word"]["weight"][0] > 0.01

    course = found["course"]
    assert len(course) == example_run.notes["patient_id"].value_counts()["count"].max()
    assert course["date"].is_monotonic_increasing
    main = dict(found["main_topics"]["note_id", "label"].rows())
    assert list(course["label"]) == [main[note_id] for note_id in course["note_id"]]

    affirmed = example_run.mentions.filter(group="disorder", negated=False, relative=False)
    phrase, notes = found["disorders"].row(0)
    assert notes == affirmed.filter(phrase=phrase)["note_id"].n_unique()
    assert found["auroc"] > 0.6  # the example's themes go with age


@pytest.mark.slow
def test_the_walkthrough_leads_to_its_finding(real_data, prefect, cli, tmp_path, monkeypatch):
    (tmp_path / "vaers").mkdir()
    for name in re.findall(r"`(\d+VAERSData.zip)`", page("walkthrough")):
        shutil.copy(real_data / "vaers" / name, tmp_path / "vaers")
    blocks = defaultdict(str)
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page("walkthrough"), re.DOTALL):
        blocks[language] += code
    commands = [line.split()[1:] for line in blocks["sh"].splitlines()]
    *_, night, reading = [cli(*command, env=prefect.environment).stdout for command in commands]
    assert blocks["text"].strip() in night
    assert "pericarditis" in reading.lower()
    monkeypatch.chdir(tmp_path)
    exec(blocks["python"], found := {})
    terms = found["run"].topic_terms.filter(pl.col("rank") <= 2, topic_id=found["topic"])
    assert {"shortness of breath", "chest pain"} <= set(terms["term"])
    assert found["effects"]["value"][0] == "SMALL"
    assert found["trend"]["period"][0].year == 2003
