"""`clintopics topics`."""

from pathlib import Path
from typing import Any

import polars as pl
from rich.table import Table

from clintopics.cli.output import console, print_json, printable, table
from clintopics.results import Run
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.workspace import Workspace
from clintopics.tasks.publish.promotion import name_topic


def chosen_model(run: Run, model: str | None, topic: int | None) -> str:
    """The one named, or else the first with topics. It must have that topic."""
    ids = {name: facts["topic_ids"] for name, facts in run.manifest["models"].items()}
    models = [name for name in ids if ids[name]]
    if not models or model not in (None, *models):
        known = f"It has: {', '.join(models)}." if models else "Add tpm to the setting models."
        named = f" {model!r}" if model else ""
        raise SettingsError(f"The current run has no topic model{named}. {known}")
    model = model or models[0]
    if topic is not None and topic not in ids[model]:
        listed = ", ".join(map(str, sorted(ids[model])))
        raise SettingsError(f"{model} has no topic {topic}. Its ids are {listed}.")
    return model


def give_name(workspace: Path, model: str, topic: int | None, name: str) -> None:
    if topic is None:
        raise SettingsError("--name needs the topic's id too, as in --topic 3.")
    name_topic(Workspace(workspace), model, topic, name)


def show_topics(run: Run, *, model: str, topic: int | None, terms: int, as_json: bool) -> None:
    manifest, listed = run.manifest, _topics(run, model, terms)
    if as_json:
        chosen = [row for row in listed if topic in (None, row["topic_id"])]
        print_json({"run_id": run.run_id, "synthetic": manifest["synthetic"], "topics": chosen})
    else:
        console().print(topic_table(run, model, terms=terms, only=topic))


def topic_table(
    run: Run, model: str, *, terms: int, most: int | None = None, only: int | None = None
) -> Table:
    every = _topics(run, model, terms)
    chosen = [row for row in every if only in (None, row["topic_id"])][:most]
    notes = ", from synthetic notes" if run.manifest["synthetic"] else ""
    title = f"{len(chosen)} of {model}'s {len(every)} topics{notes}"
    listing = table("id", "share", "npmi", "phrases", "words", title=title, lines=most is None)
    for row in chosen:
        listing.add_row(
            printable(f"{row['topic_id']} {row['name'] or ''}".strip()),
            f"{row['prevalence']:.1%}",
            "" if row["npmi"] is None else f"{row['npmi']:.2f}",
            printable(", ".join(row["phrases"])),
            printable(", ".join(row["words"])),
        )
    return listing


def _topics(run: Run, model: str, count: int) -> list[dict[str, Any]]:
    """The most prevalent first."""
    terms = run.topic_terms.filter(pl.col("rank") <= count, model=model).sort("rank")
    topics = run.topics.filter(model=model).sort("prevalence", descending=True).drop("run_id")
    lists: dict[tuple[int, str], list[str]] = {}
    for topic_id, kind, term in terms.select("topic_id", "kind", "term").iter_rows():
        lists.setdefault((topic_id, kind), []).append(term)
    return [
        row | {f"{kind}s": lists.get((row["topic_id"], kind), []) for kind in ("phrase", "word")}
        for row in topics.iter_rows(named=True)
    ]
