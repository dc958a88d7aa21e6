"""Reads the word lists and rules in data/. Each file there explains its own lists."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent / "data"


@cache
def read_rules(name: str) -> dict[str, Any]:
    """Reads data/<name>.toml. All callers share the result, so none may change it."""
    path = DATA / f"{name}.toml"
    return tomllib.loads(path.read_text(encoding="utf-8"))


def split_list(listing: str) -> list[str]:
    """Splits a list that is written as text, with commas or line ends between its items.

    The files in data/ write their lists so, because long lists of quoted words are hard to read.
    """
    items = []
    for line in listing.splitlines():
        for item in line.split(","):
            if item.strip():
                items.append(item.strip())
    return items


def site_adjectives() -> list[str]:
    """Returns the adjectives of site and kind: ours, and those derived from the vocabularies."""
    ordinary = set(split_list(read_rules("ordinary")["adjectives"]))
    lines = (DATA / "adjectives.txt").read_text(encoding="utf-8").splitlines()
    derived = [word for word in lines if not word.startswith("#") and word not in ordinary]
    return derived + split_list(read_rules("grammar")["sites"])
