"""The stage `report`: writes report.html, one page that holds all its data and scripts."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import polars as pl
from markupsafe import Markup

from clintopics.models.notes import Reals
from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.settings import Settings
from clintopics.schemas.state import State
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.runtime import load_model, model_runtime
from clintopics.tasks.report.aliases import written_forms
from clintopics.tasks.report.content import Detail, ModelTopics, page_data
from clintopics.tasks.report.groups import term_groups
from clintopics.tasks.report.placing import place_topics
from clintopics.tasks.report.terms import Listing, Terms
from clintopics.tasks.topic_choices import as_shown, chosen_topics, ended_choices, write_choices
from clintopics.tasks.workspace.files import atomic_write
from clintopics.tasks.workspace.run_folder import RunFolder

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
    """Applies users' choices about topics to the run in progress, and writes its report."""
    run = context.run
    state = context.workspace.state()
    write_choices(run, state)
    context.warn(*ended_choices(run, state))
    _write(run, run.draft_manifest(), context.settings, state)


def rebuild_report(run: RunFolder, settings: Settings, state: State) -> None:
    """Writes a published run's report again, given its text settings and the state's choices."""
    manifest = run.manifest()
    settings = settings.model_copy(
        update={
            "models": list(manifest.models),
            "device": "cpu",
            "input": settings.input.model_copy(update={"synthetic": manifest.synthetic}),
        }
    )
    _write(run, manifest, settings, state)


def _write(run: RunFolder, manifest: ManifestUpdate, settings: Settings, state: State) -> None:
    """Fills the page's template."""
    min_patients = settings.corpus.min_patients
    data, detail = _fitting_data(run, manifest, settings, state)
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
        manifest=manifest,
        settings=settings,
        moved=changed_topics.to_dicts(),
        abridged=detail != _DETAILS[0],
        data=Markup(data),
        script=Markup(script),
        # The page's security policy lets only the script with this hash run.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with atomic_write(run.report_file) as file:
        file.write_text(page, encoding="utf-8")


def _fitting_data(
    run: RunFolder, manifest: ManifestUpdate, settings: Settings, state: State
) -> tuple[str, Detail]:
    """Returns the page's data as JSON, with as much detail as fits, and that level of detail."""
    summaries = manifest.models
    terms = Terms(run, term_groups(run, settings), written_forms(run, settings))

    models = []
    for name in settings.models:
        topics = as_shown(chosen_topics(run, name, state))
        if len(topics):
            own_uses = terms.uses(load_model(run, name, model_runtime(settings)))
            uses = _uses_as_shown(own_uses, summaries[name].topic_ids, topics)
            places = place_topics(uses[: len(topics), : terms.word_count])
            listing = Listing(terms, uses, settings.corpus.min_patients, len(topics))
            models.append(ModelTopics(name, topics, listing, places))
    curves = {name: summaries[name].curves["valid_perplexity"] for name in settings.models}

    for detail in _DETAILS:
        data = _script_safe_json(page_data(run, terms, models, detail) | {"curves": curves})
        if len(data) <= _MOST_BYTES:
            break
    return data, detail


def _uses_as_shown(uses: Reals, topic_ids: list[int], shown: pl.DataFrame) -> Reals:
    """Returns a row of uses for each shown topic, and then one for each hidden topic."""
    wholes = [[topic_id, *merged] for topic_id, merged in shown["topic_id", "merged"].iter_rows()]
    wholes += [[topic_id] for topic_id in sorted(set(topic_ids).difference(*wholes))]
    return np.array([uses[list(map(topic_ids.index, whole))].sum(axis=0) for whole in wholes])


def _script_safe_json(value: Any) -> str:
    """Returns JSON in ASCII that cannot close its script element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
