"""The command `topics`: prints a run's topics or typical notes, and names, hides or merges one."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clintopics.cli.notes import print_notes
from clintopics.cli.options import (
    Assignments,
    Config,
    Json,
    ModelChoice,
    RunChoice,
    WorkspaceFolder,
    load_command_settings,
)
from clintopics.cli.output import (
    console,
    format_number,
    new_table,
    print_json,
    printable,
)
from clintopics.schemas.errors import SettingsError

if TYPE_CHECKING:
    from rich.table import Table

    from clintopics.results import Run
    from clintopics.tasks.workspace.workspace import Workspace

_TERMS_ABOVE_EXAMPLES = 10


def topics(
    model: ModelChoice = None,
    topic: Annotated[int | None, typer.Option("--topic", "-t", help="Only this topic id.")] = None,
    terms: Annotated[int, typer.Option("--terms", "-n", min=1, help="Terms in each list.")] = 10,
    examples: Annotated[
        bool, typer.Option("--examples", "-e", help="Print the most typical notes of --topic.")
    ] = False,
    run_id: RunChoice = None,
    name: Annotated[
        str | None, typer.Option(help='Give --topic a name that stays with it; "" removes it.')
    ] = None,
    hide: Annotated[
        bool, typer.Option("--hide", help="Leave --topic out of the list and the report.")
    ] = False,
    show: Annotated[
        bool, typer.Option("--show", help="Undo --hide or --merge-into for --topic.")
    ] = False,
    merge_into: Annotated[
        int | None, typer.Option(metavar="TOPIC", help="Show --topic as part of this one.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Print the current topics."""
    from clintopics.results import Run, topic_model
    from clintopics.tasks import topic_choices
    from clintopics.tasks.workspace.workspace import Workspace

    settings = load_command_settings(config, assignments, workspace)
    home = Workspace(settings.workspace)
    folder = home.run(run_id)
    model = topic_model(folder.manifest(), model, topic)

    if hide + show + (merge_into is not None) > 1:
        raise SettingsError("Give only one of --hide, --show and --merge-into.")
    if name is not None or hide or show or merge_into is not None:
        if topic is None:
            raise SettingsError(
                "--name, --hide, --show and --merge-into need the topic's id too, as in --topic 3."
            )
        if merge_into is not None:
            topic_model(home.run().manifest(), model, merge_into)
            topic_choices.merge_topic(home, model, topic, merge_into)
        if hide:
            topic_choices.hide_topic(home, model, topic)
        if show:
            topic_choices.show_topic(home, model, topic)
        if name is not None:
            topic_choices.name_topic(home, model, topic, name)
        refresh_report(home)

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


def refresh_report(workspace: Workspace) -> None:
    """Writes the current run's report again, if a choice has changed its topics since."""
    run = workspace.run()
    changed = max((part.stat().st_mtime for part in run.path.glob("topics/*.parquet")), default=0)
    if run.report_file.exists() and changed < run.report_file.stat().st_mtime:
        return

    from clintopics.tasks.execution.redaction import redact_errors
    from clintopics.tasks.report.stage import rebuild_report
    from clintopics.tasks.workspace.preprocessing import load_preprocessing

    rebuild = partial(rebuild_report, run, load_preprocessing(run), workspace.state())
    redact_errors("report", rebuild, workspace.path)


def topic_table(
    run: Run, model: str, *, terms: int, topic: int | None = None, limit: int | None = None
) -> Table:
    """Returns a table of a model's topics, the most prevalent first and those of style last.

    Args:
        run: The run that holds the model.
        model: The model's name.
        terms: How many phrases, and how many words, to list for each topic.
        topic: The id of the only topic to list.
        limit: The most topics to list. The rows then stand close together, as in a summary.
    """
    all_topics = _read_topics(run, model, terms)
    shown = _select(all_topics, topic)
    if topic is None:
        shown = [row for row in shown if row["shown_prevalence"] is not None][:limit]

    title = f"{model}'s {len(all_topics)} topics"
    if len(shown) < len(all_topics):
        title = f"{len(shown)} of {title}"
    hidden = [str(row["topic_id"]) for row in all_topics if row["hidden"]]
    if hidden and topic is None:
        title += f" (hidden: {', '.join(hidden)})"
    if run.manifest["synthetic"]:
        title += ", from synthetic notes"

    table = new_table(
        "id", "topic", "share", "npmi", "phrases", "words", title=title, spaced=limit is None
    )
    for row in shown:
        table.add_row(
            str(row["topic_id"]),
            printable(_title(row)),
            f"{row['shown_prevalence'] or row['prevalence']:.1%}",
            format_number(row["npmi"], ".2f"),
            printable(", ".join(row["phrases"])),
            printable(", ".join(row["words"])),
        )
    return table


def _title(row: dict[str, Any]) -> str:
    """Returns a topic's name or label, with remarks such as "(style)"."""
    remarks = [flag for flag in ("seeded", "style", "hidden") if row[flag]]
    remarks += [f"with {part}" for part in row["merged"] or []]
    if row["merged_into"] is not None:
        remarks.append(f"merged into {row['merged_into']}")
    title: str = row["name"] or row["label"]
    return f"{title} ({', '.join(remarks)})" if remarks else title


def _read_topics(run: Run, model: str, terms: int) -> list[dict[str, Any]]:
    """Returns the rows of `topics` with their top phrases and words, the hidden and merged last.

    Those have no `shown_prevalence`, which for the others includes the topics merged into them.
    """
    import polars as pl

    from clintopics.tasks.topic_choices import as_shown, read_topics
    from clintopics.tasks.workspace.run_folder import RunFolder

    top_terms = run.topic_terms.filter(pl.col("rank") <= terms, model=model).sort("rank")
    term_lists: dict[tuple[int, str], list[str]] = defaultdict(list)
    for topic_id, kind, term in top_terms.select("topic_id", "kind", "term").iter_rows():
        term_lists[topic_id, kind].append(term)

    stored = read_topics(RunFolder(run.path), model).drop("run_id")
    shown = as_shown(stored).select("topic_id", "merged", shown_prevalence="prevalence")
    joined = stored.join(shown.with_row_index("place"), on="topic_id", how="left")
    rows = joined.sort("place", "topic_id", nulls_last=True).drop("place").to_dicts()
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
    notes = run.examples(topic, model=model)
    if as_json:
        examples = notes.select("rank", "weight", "note_id", "text").to_dicts()
        print_json({"run_id": run.run_id, "model": model, "topic_id": topic, "examples": examples})
        return

    console().print(topic_table(run, model, terms=_TERMS_ABOVE_EXAMPLES, topic=topic))
    print_notes(run, notes)
