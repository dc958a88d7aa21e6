"""Fills the page, with less detail if it would be too large."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

import jinja2
import polars as pl
from markupsafe import Markup

from clintopics.schemas.settings import Settings
from clintopics.tasks.execution.runtime import load_model
from clintopics.tasks.report.aliases import written_forms
from clintopics.tasks.report.content import Detail, Topics, content
from clintopics.tasks.report.groups import term_groups
from clintopics.tasks.report.placing import place_topics
from clintopics.tasks.report.terms import Listing, Terms
from clintopics.tasks.workspace.layout import Workspace, start_time
from clintopics.tasks.workspace.run_folder import RunFolder

_DATA = Path(__file__).parent / "data"
_SCRIPTS = ("elements.js", "charts.js", "topics.js", "metadata.js", "page.js")
_MOST_BYTES = 4_700_000  # of the data, so that the page stays under 5 MB
_DETAILS = (
    Detail(models=9, phrases=10**9, terms=8, effects=8, periods=400),
    Detail(models=9, phrases=10_000, terms=8, effects=5, periods=120),
    Detail(models=2, phrases=5_000, terms=6, effects=3, periods=60),
    Detail(models=1, phrases=0, terms=4, effects=2, periods=40),
)


def write_report(run: RunFolder, settings: Settings) -> None:
    facts, terms = (
        run.draft_manifest(),
        Terms(run, term_groups(run, settings), written_forms(run, settings)),
    )
    names, least = Workspace(settings.workspace).state().topic_names, settings.corpus.min_patients
    models = []
    for name in settings.models:
        if facts.models[name].topics:
            uses = terms.uses(load_model(run, name, settings))
            places = place_topics(uses[:, : terms.words])
            models.append(Topics(name, names.get(name, {}), Listing(terms, uses, least), places))
    curves = {name: facts.models[name].curves["valid_perplexity"] for name in settings.models}
    for detail in _DETAILS:
        data = _as_script(content(run, terms, models, detail) | {"curves": curves})
        if len(data) <= _MOST_BYTES:
            break

    def count(number: float) -> str:
        return f"under {least}" if 0 < number < least else f"{number:,.0f}"

    script = "\n".join((_DATA / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_DATA), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["count"] = count
    page = pages.get_template("report.html").render(
        run_id=run.run_id,
        started=start_time(run),
        facts=facts,
        settings=settings,
        moved=run.scan("topic_lineage").filter(pl.col("status") != "kept").collect().to_dicts(),
        abridged=detail != _DETAILS[0],
        data=Markup(data),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    run.report_file.write_text(page, encoding="utf-8")


def _as_script(value: Any) -> str:
    """JSON in ASCII that cannot close its element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
