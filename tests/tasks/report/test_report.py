"""The report in headless Chromium."""

import csv
from itertools import pairwise
from xml.etree import ElementTree

import polars as pl
import pytest

from clintopics.tasks.report import stage
from clintopics.tasks.topic_choices import name_topic
from clintopics.tasks.workspace.workspace import Workspace

pytestmark = pytest.mark.slow

HOSTILE = "</script><img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture
def opened(browser):
    """Opens a run's report. The test fails if the page fetches anything, or logs or alerts."""
    page = browser.new_page(offline=True)
    trouble = []

    def record_request(request):
        if not request.is_navigation_request():
            trouble.append(request.url)

    page.on("request", record_request)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(str(what)))

    def open_report(run):
        page.goto(run.report.as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []


def test_the_search_leads_to_a_terms_topic_under_its_id_in_the_tables(opened, example_run):
    page = opened(example_run)
    for model in ("tpm", "metrnn"):
        page.select_option("#model", model)
        topics = example_run.topics.filter(model=model)
        listed = page.locator("#list [role=option] span:first-child").all_inner_texts()
        assert sorted(map(int, listed)) == sorted(topics["topic_id"])
        terms = example_run.topic_terms.filter(model=model, term="catheterization")
        home = terms.sort("weight")["topic_id"][-1]
        page.fill("#search", " Catheteriz")
        assert page.inner_text("#topic-title").startswith(f"{home} · ")
    for form, label in (("fractures", "fracture"), ("coughed", "cough"), ("arteries", "artery")):
        page.fill("#search", form)
        assert page.inner_text("#found strong >> nth=0") == label
    page.fill("#search", "zzzz")
    assert "No term matches" in page.inner_text("#found")


def test_the_search_knows_how_enough_patients_notes_write_a_term(opened, night, rows):
    ends = [" Took Benadryl."] * 30 + [" Took Tylenol."] * 30 + [" Took paracetamol."]
    some = [row | {"text": row["text"] + end} for row, end in zip(rows, ends, strict=False)]
    run = night(some + rows[61:200])
    page = opened(run)
    page.fill("#search", "Benadryl")
    assert page.inner_text("#found strong >> nth=0") == "diphenhydramine"
    assert "paracetamol" not in run.report.read_text()


def test_every_word_can_be_found_even_with_the_least_detail(opened, night, rows, monkeypatch):
    monkeypatch.setattr(stage, "_MOST_BYTES", 0)
    run = night(rows[:200])
    page = opened(run)
    words = run.vocabulary.filter("shown", pl.col("count") > 0)["label"].to_list()
    assert len(words) > 100
    assert page.evaluate("words => words.filter(word => !matchesOf(word).length)", words) == []
    assert "To stay small" in page.inner_text("footer")


def test_the_list_and_the_slider_work_by_keyboard(opened, example_run):
    page = opened(example_run)
    first = page.inner_text("#topic-title")
    page.focus("#list [aria-selected=true]")
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#topic-title") != first
    page.focus("#relevance")
    orders = []
    for key in ("Home", "End"):
        page.keyboard.press(key)
        orders.append(page.locator("#terms li").all_inner_texts())
    assert orders[0] != orders[1]
    listings = page.locator("#terms ul").all()
    assert listings
    for listing in listings:
        counts = [int(n.replace(",", "")) for n in listing.locator("span").all_inner_texts()]
        assert counts == sorted(counts, reverse=True)
        assert min(counts) >= 5


def test_it_shows_groups_continuations_effects_trends_and_vocabularies(opened, example_run):
    page = opened(example_run)
    page.fill("#search", "coronary artery disease")
    assert "coronary artery disease" in page.inner_text("#terms div:has(h4:text('Disorders'))")
    assert "services: cardiology" in page.inner_text("#effects tr >> nth=0")
    assert page.locator("#trend circle").count() == 24
    assert page.evaluate("data.models[0].topics.some(topic => topic.continuations.length)")
    page.select_option("#field", "services")
    page.select_option("#value", "cardiology")
    best = example_run.metadata_terms.filter(value="cardiology", rank=1)["term"].item()
    assert page.inner_text(".chips a >> nth=0") == best
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_html_in_a_name_or_a_value_stays_text_and_no_note_is_there(opened, night, rows, tmp_path):
    some = [row | {"setting": HOSTILE} if n % 2 else row for n, row in enumerate(rows[:160])]
    night(some[:150])
    name_topic(Workspace(tmp_path / "workspace"), "tpm", 0, HOSTILE)
    own = {"gate.enabled": False, "input.metadata": ["setting", HOSTILE]}
    run = night([row | {HOSTILE: "constant"} for row in some], own)
    page = opened(run)
    assert f"{HOSTILE}' is constant" in page.inner_text("#overview")
    page.select_option("#field", "setting")
    page.select_option("#value", HOSTILE)
    assert HOSTILE in page.inner_text("#list")
    assert page.locator("img, b").count() == 0
    assert "SYN-" not in run.report.read_text()


def test_a_run_without_topics_metadata_or_dates_has_a_report(opened, stages, small_notes):
    settings = {"input.paths": [small_notes], "input.date": "", "models": ["rnn"]}
    page = opened(stages(settings | {"rnn.hidden": 8, "rnn.epochs": 1}))
    assert page.locator("#topics").is_hidden()
    assert "Validation perplexity" in page.inner_text("#overview")


def controls(page):
    names = ("model", "search", "relevance", "field", "value")
    return [page.input_value(f"#{name}") for name in names] + [page.inner_text("#topic-title")]


@pytest.mark.parametrize("kind", ["first", "later", "held back"])
def test_the_address_holds_the_state(opened, night, rows, kind):
    own = {"models": ["tpm", "metrnn"], "input.metadata": ["setting", "sex"]}
    run = night(rows[:200], own)
    if kind != "first":
        run = night(rows[:210] if kind == "later" else rows[:140], own)
    assert (run.status == "held_back") == (kind == "held back")
    page = opened(run)
    assert ("first look" in page.inner_text("#brief")) == (kind == "first")
    assert page.locator(".notice:visible").count() == (kind == "held back")
    start = controls(page)

    topic = run.topics.filter(model="tpm").sort("prevalence")["topic_id"][0]
    page.goto(f"{run.report.as_uri()}#model=tpm&topic={topic}")
    assert page.inner_text("#topic-title").startswith(f"{topic} · ")
    linked = controls(page)
    page.select_option("#model", "metrnn")
    assert "--model metrnn --topic" in page.inner_text("#topic-command")
    page.select_option("#field", "setting")
    page.select_option("#value", index=1)
    page.locator("#search").press_sequentially("pain")
    page.fill("#relevance", "0.2")
    chosen = controls(page)
    page.reload()
    assert controls(page) == chosen
    for _ in range(4):
        page.go_back()
    assert controls(page) == linked
    page.go_back()
    assert controls(page) == start

    page.fill("#search", "zzzz")
    assert "No term matches" in page.inner_text("#found")
    assert page.locator("#topic").is_hidden()
    assert page.locator("#list [aria-selected=true]").count() == 0
    page.fill("#search", str(topic))
    assert page.inner_text("#topic-title").startswith(f"{topic} · ")
    page.goto(f"{run.report.as_uri()}#topic=999")
    assert "Topic 999 is hidden, or not in this run" in page.inner_text("#no-topic")


def test_the_brief_leads_to_a_terms_own_trend_and_associations(opened, night, rows):
    night(rows[:600])
    said = {"setting": "=1+1", "date": "2024-12-20"}
    cases = [
        row | said | {"patient_id": f"new{n}", "text": f"{row['text']} Guillain-Barré syndrome."}
        for n, row in enumerate(rows[600:612])
    ]
    early = rows[612] | {"date": "2023-02-01", "text": "She has Guillain-Barré syndrome."}
    page = opened(night([*rows[:600], *cases, early], {"gate.enabled": False}))
    first = page.locator("#brief li").first
    assert "with setting =1+1: 12 patients" in first.inner_text()
    first.locator("a").click()
    assert "guillain-barre syndrome" in page.inner_text("#term h3")

    def saved(link):
        with page.expect_download() as download:
            page.click(link)
        return download.value.path().read_text("utf-8-sig")

    trend = list(csv.DictReader(saved("#term >> text=Save as CSV >> nth=0").splitlines()))
    assert {row["period"]: row["patients"] for row in trend if row["patients"]} == {"2024-12": "12"}
    groups = list(csv.reader(saved("#term >> text=Save as CSV >> nth=1").splitlines()))
    assert groups[1][:3] == ["setting", "'=1+1", "12"]
    assert "guillain-barre" in "".join(ElementTree.fromstring(saved("text=Save as SVG")).itertext())
    for typed in ('"Guillain-Barré syndrome"', "guillain barre syndrome"):
        page.fill("#search", typed)
        assert page.inner_text("#found strong >> nth=0") == "guillain-barre syndrome"


def test_figures_equal_the_tables_and_a_short_list_says_so(opened, example_run):
    page = opened(example_run)
    topic = int(page.inner_text("#topic-title").split()[0])
    shares = 100 * example_run.topic_trends.filter(model="tpm", topic_id=topic)["prevalence"]
    cells = page.locator("#trend details td:nth-child(3)").all_text_contents()
    assert cells == [f"{share:.{2 if share < 1 else 1}f}%" for share in shares]

    effects = example_run.topic_effects.filter(pl.col("q_value") <= 0.05, topic_id=topic)
    assert f"of {len(effects)} are shown" in page.inner_text("#effects")
    page.click("#effects >> text=Show all")
    assert page.locator("#effects tr").count() == len(effects)
    values = page.locator("#value option").all_inner_texts()
    assert values == sorted(values, key=str.lower)


def test_it_is_dark_at_night_and_light_on_paper(opened, example_run):
    page = opened(example_run)
    paper = "getComputedStyle(document.body).backgroundColor"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) != "rgb(255, 255, 255)"
    page.emulate_media(media="print")
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    assert page.locator("#search").is_hidden()


def test_weekly_labels_do_not_touch(opened, night, rows):
    page = opened(night(rows, {"insights.period": "week"}))
    labels = page.locator("#trend svg text[text-anchor=middle]").all()
    boxes = [label.bounding_box() for label in labels]
    assert len(boxes) > 2
    assert all(a["x"] + a["width"] < b["x"] for a, b in pairwise(boxes))
