"""Long trials whose results are kept, so that a benchmark resumes.

Each trial uses one core. Start the same command again, and the two share the trials out.
A result is known by its name alone, so use a new folder after changing a trial or a model.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

Result = dict[str, Any]


def results(folder: Path, trials: Mapping[str, Callable[[], Result]]) -> dict[str, Result]:
    folder.mkdir(parents=True, exist_ok=True)
    files = {name: folder / (re.sub(r"[^\w+]+", "-", name) + ".json") for name in trials}
    for waiting in (False, True):
        for name, file in files.items():
            with suppress(Timeout), FileLock(f"{file}.lock", blocking=waiting):
                if not file.exists():
                    print(name, file=sys.stderr, flush=True)
                    file.with_suffix(".part").write_text(json.dumps(trials[name]()))
                    file.with_suffix(".part").rename(file)
    return {name: json.loads(file.read_text()) for name, file in files.items()}


def print_table(header: list[str], rows: Iterable[Iterable[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, row))} |")
    print()
