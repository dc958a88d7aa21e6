"""Rewrites the table at the end of docs/settings.md from the settings' own descriptions."""

import json
from pathlib import Path

from clintopics.schemas.loading import options

PAGE = Path(__file__).parents[1] / "docs/settings.md"
HEADER = "| Setting | Default | Meaning |\n|---|---|---|\n"


def table() -> str:
    rows = [
        (f"`{o.key}`", "" if o.default is None else f"`{json.dumps(o.default)}`", o.description)
        for o in options()
    ]
    cells = ([cell.replace("|", "\\|").replace("<", "&lt;") for cell in row] for row in rows)
    return HEADER + "".join(f"| {' | '.join(row)} |\n" for row in cells)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEADER)[0] + table(), "utf-8")
