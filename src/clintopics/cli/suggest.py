"""The command `suggest`: asks a language model of the current run how a note may go on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from clintopics.cli.options import (
    Assignments,
    Config,
    Json,
    ModelChoice,
    WorkspaceFolder,
    load_command_settings,
    parse_metadata,
)
from clintopics.cli.output import console, new_table, print_json, print_line, printable

if TYPE_CHECKING:
    from clintopics.schemas.settings import Settings
    from clintopics.tasks.scoring.suggestions import Prompt


def suggest(
    text: Annotated[str, typer.Argument(help="The start of a note.", show_default=False)] = "",
    metadata: Annotated[
        list[str] | None, typer.Option("--with", metavar="FIELD=VALUE", help="Repeatable.")
    ] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="Next words to list.")] = 10,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Draw up to N further words instead.")
    ] = None,
    temperature: Annotated[float, typer.Option(help="Below 1 keeps to likely words.")] = 1.0,
    seed: Annotated[int | None, typer.Option(min=0, help="Repeats a sample.")] = None,
    model: ModelChoice = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Print the likeliest next words, or a sampled continuation."""
    settings = load_command_settings(config, assignments, workspace)
    prompt = _load_prompt(settings, text, parse_metadata(metadata), model)
    if sample:
        words = prompt.continuation(sample, temperature=temperature, seed=seed)
        _print_continuation(prompt, words, as_json=as_json)
    else:
        _print_next_words(prompt, count, as_json=as_json)


def _load_prompt(
    settings: Settings, text: str, metadata: dict[str, list[str]], model: str | None
) -> Prompt:
    """Loads the current run, and has its language model read the text and the metadata."""
    from clintopics.tasks.bundle import load_bundle
    from clintopics.tasks.execution.redaction import redact_errors
    from clintopics.tasks.scoring.suggestions import read_prompt
    from clintopics.tasks.workspace.workspace import Workspace

    run = Workspace(settings.workspace).run()

    def load() -> Prompt:
        bundle = load_bundle(run, settings)
        return read_prompt(bundle, text, metadata, model)

    return redact_errors("suggest", load, settings.workspace)


def _print_next_words(prompt: Prompt, count: int, *, as_json: bool) -> None:
    next_words = prompt.next_words(count)
    if as_json:
        rows = [{"word": word, "probability": probability} for word, probability in next_words]
        print_json({"model": prompt.model_name, "read_as": prompt.words, "next_words": rows})
        return
    read_as = " ".join(prompt.words) or "(the start of a note)"
    print_line(f"{prompt.model_name} reads: {read_as}")
    table = new_table("next word", "probability")
    for word, probability in next_words:
        table.add_row(printable(word), f"{probability:.1%}")
    console().print(table)


def _print_continuation(prompt: Prompt, words: list[str], *, as_json: bool) -> None:
    if as_json:
        print_json({"model": prompt.model_name, "read_as": prompt.words, "continuation": words})
    else:
        print_line(" ".join([*prompt.words, "→", *words]))
