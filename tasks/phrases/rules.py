"""Reads the word lists and rules in data/."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent / "data"


@cache
def read_rules(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


def items(listing: str) -> list[str]:
    """The lists in data/ are written as text, with commas or line ends between their items."""
    return [
        item.strip() for line in listing.splitlines() for item in line.split(",") if item.strip()
    ]
