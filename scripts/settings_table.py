"""Rewrites the table at the end of docs/settings.md from the settings' own descriptions."""

import json
from dataclasses import replace
from pathlib import Path

from clintopics.tasks.config.options import Option, options

PAGE = Path(__file__).parents[1] / "docs/settings.md"
RELATIVES = {
    **dict.fromkeys(["lda", "topmine", "tng"], "tpm"),
    **dict.fromkeys(["rnn", "crnn", "topicrnn"], "metrnn"),
}
HEADER = "| Setting | Default | Meaning |\n|---|---|---|\n"


def _repeats(option: Option, every: dict[str, Option]) -> bool:
    """Tells whether a model's setting is the same as that of its relative."""
    section, _, name = option.key.partition(".")
    other = every.get(f"{RELATIVES.get(section)}.{name}")
    return other is not None and replace(other, key=option.key) == option


def _row(option: Option) -> str:
    default = "" if option.default is None else f"`{json.dumps(option.default)}`"
    cells = [f"`{option.key}`", default, option.description]
    escaped = [cell.replace("|", "\\|").replace("<", "&lt;") for cell in cells]
    return f"| {' | '.join(escaped)} |\n"


def table() -> str:
    """Returns the table. What a model shares with TPM or MeTRNN is listed there alone."""
    every = options()
    rows = [_row(option) for option in every.values() if not _repeats(option, every)]
    return HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEADER)[0] + table(), "utf-8")
