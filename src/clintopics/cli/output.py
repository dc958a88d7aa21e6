"""Standard output. Users' text is never read as markup, and cannot drive the terminal."""

import json
import re
import shlex
import sys
from pathlib import Path
from shutil import which
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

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
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console() -> Console:
    width = None if sys.stdout.isatty() else 120
    return Console(markup=False, emoji=False, highlight=False, width=width)


def say(line: str = "") -> None:
    """Unwrapped, so that a path or a command can be copied."""
    console().print(printable(line), soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, default=str), flush=True)


def printable(text: str) -> str:
    """As long as `text`, so offsets hold."""
    return _CONTROL.sub(" ", text)


def table(*columns: str, title: str | None = None, lines: bool = False) -> Table:
    result = Table(
        title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, leading=lines
    )
    for column in columns:
        result.add_column(column, overflow="fold")
    return result


def show_marked(title: str, text: str, mentions: list[dict[str, Any]]) -> None:
    marked = Text(printable(text))
    for mention in mentions:
        style = GROUP_STYLES[mention["group"]] + (" strike" if mention["negated"] else "")
        marked.stylize(style, mention["start"], mention["end"])
    console().rule(Text(printable(title)), align="left")
    console().print(marked)


def show_legend() -> None:
    groups = [Text(group, style) for group, style in GROUP_STYLES.items()]
    console().print(Text(" ").join([Text("Phrases:"), *groups, Text("negated", "strike")]))


def near(path: Path) -> str:
    """Relative to the working directory, if it is inside."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def program(name: str) -> str:
    """How to call one of this environment's programs, whether or not it is activated."""
    own, found = Path(sys.executable).with_name(name), which(name)
    if found and (not own.exists() or own.samefile(found)):
        return name
    return shlex.quote(near(own))
