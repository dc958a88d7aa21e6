"""The stage `report`: writes report.html, one page that holds all its data and scripts."""

import base64
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import polars as pl
from markupsafe import Markup

from clintopics.models.notes import Reals
from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.settings import InsightsSettings, Settings
from clintopics.schemas.state import State
from clintopics.tasks.brief import CAUTION, read_brief, sentence
from clintopics.tasks.context import RunContext
from clintopics.tasks.counting.periods import trend_unit
from clintopics.tasks.counting.population import Population
from clintopics.tasks.execution.runtime import load_model, runtime_beside_flow, thread_count
from clintopics.tasks.report.aliases import written_forms
from clintopics.tasks.report.content import Detail, ModelTopics, page_data
from clintopics.tasks.report.groups import term_groups
from clintopics.tasks.report.placing import place_topics
from clintopics.tasks.report.term_facts import TermFacts
from clintopics.tasks.report.terms import Listing, Terms
from clintopics.tasks.topic_choices import as_shown, chosen_topics, ended_choices, write_choices
from clintopics.tasks.workspace.files import atomic_write
from clintopics.tasks.workspace.run_folder import RunFolder

_DATA = Path(__file__).parent / "data"
_SCRIPTS = ("elements", "address", "saving", "charts", "topics", "terms", "metadata", "page")
_MOST_BYTES = 4_700_000  # of the data, so that the page stays under 5 MB
# The first of these whose data is small enough is used.
_DETAILS = (
    Detail(models=9, phrases=10**9, terms=8, effects=10**9, described=10**9, periods=400),
    Detail(models=9, phrases=10_000, terms=8, effects=20, described=20_000, periods=120),
    Detail(models=9, phrases=10_000, terms=8, effects=5, described=8_000, periods=60),
    Detail(models=2, phrases=5_000, terms=6, effects=3, described=4_000, periods=60),
    Detail(models=1, phrases=0, terms=4, effects=2, described=1_000, periods=40),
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
            "insights": InsightsSettings.model_validate(manifest.settings["insights"]),
            "input": settings.input.model_copy(update={"synthetic": manifest.synthetic}),
        }
    )
    _write(run, manifest, settings, state)


def _write(run: RunFolder, manifest: ManifestUpdate, settings: Settings, state: State) -> None:
    """Fills the page's template."""
    min_patients = settings.corpus.min_patients
    population = Population(run, manifest, settings)
    data, detail = _fitting_data(run, manifest, settings, state, population)
    script = "\n".join((_DATA / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
    changed_topics = run.scan("topic_lineage").filter(pl.col("status") != "kept").collect()

    def safe_count(number: float) -> str:
        return f"under {min_patients}" if 0 < number < min_patients else f"{number:,.0f}"

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_DATA), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["count"] = safe_count
    templates.filters["sentence"] = sentence
    templates.filters["term"] = _term_to_explore
    page = templates.get_template("report.html").render(
        run_id=run.run_id,
        started=run.started,
        manifest=manifest,
        settings=settings,
        source=_name_of_input(manifest),
        months=_span_of_notes(population),
        brief=read_brief(run, manifest),
        caution=CAUTION,
        hidden=_hidden_topics(run, settings, state),
        moved=changed_topics.to_dicts(),
        abridged=detail != _DETAILS[0],
        data=Markup(data),
        script=Markup(script),
        # The page's security policy lets only the script with this hash run.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with atomic_write(run.report_file) as file:
        file.write_text(page, encoding="utf-8")


def _term_to_explore(signal: dict[str, Any]) -> str:
    """Returns a signal's commonest phrase or, if that is a narrower form of another, the other."""
    phrases: list[str] = signal["phrases"] or [signal["label"]]
    return min((one for one in phrases if f" {one} " in f" {phrases[0]} "), key=len)


def _name_of_input(manifest: ManifestUpdate) -> str:
    """Returns the name of the input's file or table, or of the folder that holds its files."""
    paths = [Path("/", one.path) for one in manifest.inputs]
    if len(paths) == 1:
        return paths[0].name
    folder = Path(os.path.commonpath(paths)).name
    return f"{len(paths):,} files in {folder}" if folder else f"{len(paths):,} inputs"


def _span_of_notes(population: Population) -> str | None:
    """Returns, say, "May 2024 to June 2025", without the few dates that may be mistyped."""
    if population.last_day is None:
        return None
    first = population.dates.bottom_k(population.min_patients).sort()[-1]
    return " to ".join(dict.fromkeys(f"{day:%B %Y}" for day in (first, population.last_day)))


def _hidden_topics(run: RunFolder, settings: Settings, state: State) -> dict[str, list[int]]:
    """Returns the ids of the hidden topics of each model that has any."""
    topics = {name: chosen_topics(run, name, state).filter("hidden") for name in settings.models}
    return {name: own["topic_id"].sort().to_list() for name, own in topics.items() if len(own)}


def _fitting_data(
    run: RunFolder,
    manifest: ManifestUpdate,
    settings: Settings,
    state: State,
    population: Population,
) -> tuple[str, Detail]:
    """Returns the page's data as JSON, with as much detail as fits, and that level of detail."""
    summaries = manifest.models
    terms = Terms(run, term_groups(run, settings), written_forms(run, settings))

    models = []
    for name in settings.models:
        topics = as_shown(chosen_topics(run, name, state))
        if len(topics):
            own_uses = terms.uses(load_model(run, name, runtime_beside_flow(settings)))
            uses = _uses_as_shown(own_uses, summaries[name].topic_ids, topics)
            places = place_topics(uses[: len(topics), : terms.word_count])
            listing = Listing(terms, uses, settings.corpus.min_patients, len(topics))
            models.append(ModelTopics(name, topics, listing, places))

    unit = trend_unit(population.dates, settings)
    threads = thread_count(settings)
    facts = TermFacts(population, terms.in_notes(threads), unit, threads)
    fixed = {
        "curves": {name: summaries[name].curves["valid_perplexity"] for name in settings.models},
        "minPatients": population.min_patients,
        "numeric": [field for field, kind in manifest.metadata.items() if kind == "numeric"],
        "values": [(value.field, value.name) for value in population.values],
    }
    for detail in _DETAILS:
        content = page_data(run, terms, facts, models, detail)
        data = _script_safe_json(content | fixed | {"abridged": detail != _DETAILS[0]})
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
