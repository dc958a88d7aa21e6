"""`clintopics topics`."""

from typing import Any

import polars as pl
from rich.table import Table

from clintopics.cli.output import console, print_json, printable, show_legend, show_marked, table
from clintopics.results import Run
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.publish.topic_names import name_topic
from clintopics.tasks.workspace.workspace import Workspace


def give_name(workspace: Workspace, model: str, topic: int | None, name: str) -> None:
    if topic is None:
        raise SettingsError("--name needs the topic's id too, as in --topic 3.")
    name_topic(workspace, model, topic, name)


def show_topics(run: Run, *, model: str, topic: int | None, terms: int, as_json: bool) -> None:
    manifest, listed = run.manifest, _topics(run, model, terms)
    if as_json:
        chosen = [row for row in listed if topic in (None, row["topic_id"])]
        print_json({"run_id": run.run_id, "synthetic": manifest["synthetic"], "topics": chosen})
    else:
        console().print(topic_table(run, model, terms=terms, only=topic))


def show_examples(run: Run, model: str, topic: int | None, *, as_json: bool) -> None:
    if topic is None:
        raise SettingsError("--examples needs the topic's id too, as in --topic 3.")
    whole = run.examples(topic, model=model)
    notes = whole.select("rank", "weight", "note_id", "text")
    if as_json:
        print_json(
            {"run_id": run.run_id, "model": model, "topic_id": topic, "examples": notes.to_dicts()}
        )
        return
    console().print(topic_table(run, model, terms=10, only=topic))
    found = (
        run.scan("mentions").filter(pl.col("note_id").is_in(notes["note_id"].implode())).collect()
    )
    show_legend()
    kind = "Synthetic note" if run.manifest["synthetic"] else "Note"
    for note in whole.iter_rows(named=True):
        title = f"{kind} {note['note_id']}: {note['weight']:.0%} of it is this topic"
        show_marked(title, note["text"], found.filter(note_id=note["note_id"]).to_dicts())
        console().print(printable(_circumstances(note)), style="dim")


def _circumstances(note: dict[str, Any]) -> str:
    """Its date and metadata, but for vectors."""
    known = [str(note["date"])] if note["date"] else []
    for column, value in note.items():
        values = value if isinstance(value, list) else [value]
        vector = isinstance(value, list) and any(isinstance(item, float) for item in value)
        if column.startswith(METADATA_PREFIX) and value is not None and not vector:
            written = ", ".join(v if isinstance(v, str) else f"{v:g}" for v in values)
            known.append(f"{column.removeprefix(METADATA_PREFIX)}: {written}")
    return "; ".join(known)


def topic_table(
    run: Run, model: str, *, terms: int, most: int | None = None, only: int | None = None
) -> Table:
    every = _topics(run, model, terms)
    chosen = [row for row in every if only in (None, row["topic_id"])][:most]
    notes = ", from synthetic notes" if run.manifest["synthetic"] else ""
    title = f"{f'{len(chosen)} of ' if chosen != every else ''}{model}'s {len(every)} topics{notes}"
    listing = table("id", "share", "npmi", "phrases", "words", title=title, lines=most is None)
    for row in chosen:
        listing.add_row(
            printable(f"{row['topic_id']} {row['name'] or ''}".strip()),
            f"{row['prevalence']:.1%}",
            "" if row["npmi"] is None else f"{row['npmi']:.2f}",
            printable(", ".join(row["phrases"])),
            printable(", ".join(row["words"]) or row["label"]),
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
