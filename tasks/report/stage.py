"""The stage `report`: writes report.html, one page that holds all its data and scripts."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

import jinja2
import polars as pl
from markupsafe import Markup

from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.runtime import load_model, model_runtime
from clintopics.tasks.report.aliases import written_forms
from clintopics.tasks.report.content import Detail, ModelTopics, page_data
from clintopics.tasks.report.groups import term_groups
from clintopics.tasks.report.placing import place_topics
from clintopics.tasks.report.terms import Listing, Terms

_DATA = Path(__file__).parent / "data"
_SCRIPTS = ("elements.js", "charts.js", "topics.js", "metadata.js", "page.js")
_MOST_BYTES = 4_700_000  # of the data, so that the page stays under 5 MB
# The first of these whose data is small enough is used.
_DETAILS = (
    Detail(models=9, phrases=10**9, terms=8, effects=8, periods=400),
    Detail(models=9, phrases=10_000, terms=8, effects=5, periods=120),
    Detail(models=2, phrases=5_000, terms=6, effects=3, periods=60),
    Detail(models=1, phrases=0, terms=4, effects=2, periods=40),
)


def write_report(context: RunContext) -> None:
    """Fills the page's template."""
    run = context.run
    min_patients = context.settings.corpus.min_patients
    data, detail = _fitting_data(context)
    script = "\n".join((_DATA / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    changed_topics = run.scan("topic_lineage").filter(pl.col("status") != "kept").collect()

    def safe_count(number: float) -> str:
        return f"under {min_patients}" if 0 < number < min_patients else f"{number:,.0f}"

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_DATA), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["count"] = safe_count
    page = templates.get_template("report.html").render(
        run_id=run.run_id,
        started=run.started,
        manifest=run.draft_manifest(),
        settings=context.settings,
        moved=changed_topics.to_dicts(),
        abridged=detail != _DETAILS[0],
        data=Markup(data),
        script=Markup(script),
        # The page's security policy lets only the script with this hash run.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    run.report_file.write_text(page, encoding="utf-8")


def _fitting_data(context: RunContext) -> tuple[str, Detail]:
    """Returns the page's data as JSON, with as much detail as fits, and that level of detail."""
    run = context.run
    settings = context.settings
    summaries = run.draft_manifest().models
    topic_names = context.workspace.state().topic_names
    terms = Terms(run, term_groups(run, settings), written_forms(run, settings))

    models = []
    for name in settings.models:
        if summaries[name].topics:
            uses = terms.uses(load_model(run, name, model_runtime(settings)))
            places = place_topics(uses[:, : terms.word_count])
            listing = Listing(terms, uses, settings.corpus.min_patients)
            models.append(ModelTopics(name, topic_names.get(name, {}), listing, places))
    curves = {name: summaries[name].curves["valid_perplexity"] for name in settings.models}

    for detail in _DETAILS:
        data = _script_safe_json(page_data(run, terms, models, detail) | {"curves": curves})
        if len(data) <= _MOST_BYTES:
            break
    return data, detail


def _script_safe_json(value: Any) -> str:
    """Returns JSON in ASCII that cannot close its script element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
