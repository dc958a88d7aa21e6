"""The command `topics`: prints a run's topics or a topic's typical notes, and names a topic."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clintopics.cli.options import (
    Assignments,
    Config,
    Json,
    ModelChoice,
    WorkspaceFolder,
    load_command_settings,
)
from clintopics.cli.output import (
    console,
    format_number,
    new_table,
    print_highlighted,
    print_json,
    print_legend,
    printable,
)
from clintopics.schemas.errors import SettingsError

if TYPE_CHECKING:
    from rich.table import Table

    from clintopics.results import Run

_TERMS_ABOVE_EXAMPLES = 10


def topics(
    model: ModelChoice = None,
    topic: Annotated[int | None, typer.Option("--topic", "-t", help="Only this topic id.")] = None,
    terms: Annotated[int, typer.Option("--terms", "-n", min=1, help="Terms in each list.")] = 10,
    examples: Annotated[
        bool, typer.Option("--examples", "-e", help="Print the most typical notes of --topic.")
    ] = False,
    run_id: Annotated[
        str | None, typer.Option("--run", metavar="RUN_ID", help="Of this run, not the current.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help='Give --topic a name that stays with it; "" removes it.')
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Print the current topics."""
    from clintopics.results import Run, topic_model
    from clintopics.tasks.publish.topic_names import name_topic
    from clintopics.tasks.workspace.workspace import Workspace

    settings = load_command_settings(config, assignments, workspace)
    folder = Workspace(settings.workspace).run(run_id)
    model = topic_model(folder.manifest(), model, topic)

    if name is not None:
        if topic is None:
            raise SettingsError("--name needs the topic's id too, as in --topic 3.")
        name_topic(Workspace(settings.workspace), model, topic, name)

    run = Run(folder.path)
    if examples:
        if topic is None:
            raise SettingsError("--examples needs the topic's id too, as in --topic 3.")
        _print_examples(run, model, topic, as_json=as_json)
    elif as_json:
        chosen = _select(_read_topics(run, model, terms), topic)
        print_json({"run_id": run.run_id, "synthetic": run.manifest["synthetic"], "topics": chosen})
    else:
        console().print(topic_table(run, model, terms=terms, topic=topic))


def topic_table(
    run: Run, model: str, *, terms: int, topic: int | None = None, limit: int | None = None
) -> Table:
    """Returns a table of a model's topics, the most prevalent first.

    Args:
        run: The run that holds the model.
        model: The model's name.
        terms: How many phrases, and how many words, to list for each topic.
        topic: The id of the only topic to list.
        limit: The most topics to list. The rows then stand close together, as in a summary.
    """
    all_topics = _read_topics(run, model, terms)
    shown = _select(all_topics, topic)[:limit]

    title = f"{model}'s {len(all_topics)} topics"
    if len(shown) < len(all_topics):
        title = f"{len(shown)} of {title}"
    if run.manifest["synthetic"]:
        title += ", from synthetic notes"

    table = new_table("id", "share", "npmi", "phrases", "words", title=title, spaced=limit is None)
    for row in shown:
        id_and_name = f"{row['topic_id']} {row['name'] or ''}".strip()
        table.add_row(
            printable(id_and_name),
            f"{row['prevalence']:.1%}",
            format_number(row["npmi"], ".2f"),
            printable(", ".join(row["phrases"])),
            printable(", ".join(row["words"]) or row["label"]),
        )
    return table


def _read_topics(run: Run, model: str, terms: int) -> list[dict[str, Any]]:
    """Returns the rows of `topics`, the most prevalent first, with their top phrases and words."""
    import polars as pl

    top_terms = run.topic_terms.filter(pl.col("rank") <= terms, model=model).sort("rank")
    term_lists: dict[tuple[int, str], list[str]] = defaultdict(list)
    for topic_id, kind, term in top_terms.select("topic_id", "kind", "term").iter_rows():
        term_lists[topic_id, kind].append(term)

    by_prevalence = run.topics.filter(model=model).sort("prevalence", descending=True)
    rows = by_prevalence.drop("run_id").to_dicts()
    for row in rows:
        row["phrases"] = term_lists[row["topic_id"], "phrase"]
        row["words"] = term_lists[row["topic_id"], "word"]
    return rows


def _select(rows: list[dict[str, Any]], topic: int | None) -> list[dict[str, Any]]:
    """Returns the row of that topic, or all rows if none is named."""
    if topic is None:
        return rows
    return [row for row in rows if row["topic_id"] == topic]


def _print_examples(run: Run, model: str, topic: int, *, as_json: bool) -> None:
    """Prints the topic's most typical notes, with their mentions highlighted."""
    import polars as pl

    notes = run.examples(topic, model=model)
    if as_json:
        examples = notes.select("rank", "weight", "note_id", "text").to_dicts()
        print_json({"run_id": run.run_id, "model": model, "topic_id": topic, "examples": examples})
        return

    console().print(topic_table(run, model, terms=_TERMS_ABOVE_EXAMPLES, topic=topic))
    in_these_notes = pl.col("note_id").is_in(notes["note_id"].implode())
    mentions = run.scan("mentions").filter(in_these_notes).collect()
    print_legend()
    kind = "Synthetic note" if run.manifest["synthetic"] else "Note"
    for note in notes.iter_rows(named=True):
        title = f"{kind} {note['note_id']}: {note['weight']:.0%} of it is this topic"
        print_highlighted(title, note["text"], mentions.filter(note_id=note["note_id"]).to_dicts())
        console().print(printable(_date_and_metadata(note)), style="dim")


def _date_and_metadata(note: dict[str, Any]) -> str:
    """Returns a line such as "2024-01-31; unit: ICU; age: 70". Vectors are left out."""
    from clintopics.schemas.tables import METADATA_PREFIX

    parts = []
    if note["date"]:
        parts.append(str(note["date"]))
    for column, value in note.items():
        if not column.startswith(METADATA_PREFIX) or value is None or _is_vector(value):
            continue
        items = value if isinstance(value, list) else [value]
        written = [item if isinstance(item, str) else f"{item:g}" for item in items]
        parts.append(f"{column.removeprefix(METADATA_PREFIX)}: {', '.join(written)}")
    return "; ".join(parts)


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, float) for item in value)
