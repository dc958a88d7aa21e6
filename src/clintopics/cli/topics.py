"""`clintopics topics`."""

from typing import Any

import polars as pl
from rich.table import Table

from clintopics.cli.output import console, print_json, printable, table
from clintopics.results import Run
from clintopics.schemas.errors import SettingsError


def show_topics(
    run: Run, *, model: str | None, topic: int | None, terms: int, as_json: bool
) -> None:
    manifest = run.manifest
    models = list(manifest["models"])
    model = model or models[0]
    if model not in models:
        raise SettingsError(f"The current run has no model {model!r}. It has: {', '.join(models)}.")
    listed = _topics(run, model, terms)
    ids = sorted(row["topic_id"] for row in listed)
    if topic is not None and topic not in ids:
        raise SettingsError(
            f"{model} has no topic {topic}. Its ids run from {ids[0]} to {ids[-1]}."
        )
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
            str(row["topic_id"]),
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
