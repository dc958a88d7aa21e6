"""Prints to standard output. Users' text is never read as markup, and cannot drive the terminal."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

# How a mention of each group is highlighted.
GROUP_STYLES = {
    "disorder": "bold red",
    "finding": "bold yellow",
    "drug": "bold green",
    "procedure": "bold blue",
    "anatomy": "bold cyan",
    "device": "bold magenta",
    "organism": "bold underline red",
    "other": "bold",
}
_NEGATED_STYLE = "strike"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and newline
_WIDTH_WITHOUT_TERMINAL = 120


def console() -> Console:
    """Returns a Rich console that prints text as it is given."""
    from rich.console import Console

    width = None if sys.stdout.isatty() else _WIDTH_WITHOUT_TERMINAL
    return Console(markup=False, emoji=False, highlight=False, width=width)


def print_line(line: str = "") -> None:
    """Prints a line without wrapping it, so that a path or a command can be copied."""
    console().print(printable(line), soft_wrap=True)


def print_json(value: Any) -> None:
    """Prints a value as one line of JSON. Paths and dates become strings."""
    print(json.dumps(value, default=str), flush=True)


def printable(text: str) -> str:
    """Replaces each control character by a space, so that offsets into the text still hold."""
    return _CONTROL_CHARACTER.sub(" ", text)


def format_number(value: float | None, number_format: str) -> str:
    """Formats a number for a table's cell, which stays empty if there is none."""
    if value is None:
        return ""
    return format(value, number_format)


def new_table(*columns: str, title: str | None = None, spaced: bool = False) -> Table:
    """Returns an empty table with these columns. `spaced` puts a blank line between its rows."""
    from rich import box
    from rich.table import Table

    table = Table(
        title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, leading=spaced
    )
    for column in columns:
        table.add_column(column, overflow="fold")
    return table


def print_highlighted(title: str, text: str, mentions: list[dict[str, Any]]) -> None:
    """Prints a note under a title, with each mention in the style of its group."""
    from rich.text import Text

    highlighted = Text(printable(text))
    for mention in mentions:
        style = GROUP_STYLES[mention["group"]]
        if mention["negated"]:
            style += f" {_NEGATED_STYLE}"
        highlighted.stylize(style, mention["start"], mention["end"])
    console().rule(Text(printable(title)), align="left")
    console().print(highlighted)


def print_legend() -> None:
    """Prints what the styles of `print_highlighted` mean."""
    from rich.text import Text

    groups = [Text(group, style) for group, style in GROUP_STYLES.items()]
    negated = Text("negated", _NEGATED_STYLE)
    console().print(Text(" ").join([Text("Phrases:"), *groups, negated]))


def short_path(path: Path) -> str:
    """Returns a path relative to the working directory if it lies inside, or else as it is."""
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def program(name: str) -> str:
    """Returns what to type to call a program of this environment, which may not be activated."""
    in_environment = Path(sys.executable).with_name(name)
    on_path = shutil.which(name)
    if on_path and (not in_environment.exists() or in_environment.samefile(on_path)):
        return name
    return shlex.quote(short_path(in_environment))
