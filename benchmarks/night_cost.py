"""The time of a night, an unchanged night and the demo, and a run's bytes, beside another release.

    CLINTOPICS_DATA=... python benchmarks/night_cost.py FOLDER OTHER_PYTHON [first]

OTHER_PYTHON is the interpreter of an environment with the other release. Both get VAERS up to
September 2005, and then its last three months, one a night and in turns. The first run trains only
briefly, which does not change the work of a night. With `first`, it stops after that run, which is
not timed. It resumes.
"""

import os
import sys
from functools import partial
from pathlib import Path

from nights import run_command, write_vaers_feed
from trials import Result, print_table, results

SETTINGS = """
[input]
paths = ["feed.parquet"]
metadata = ["age", "sex", "vaccine"]
[tpm]
topics = 80
iterations = 50
start_iterations = 40
[metrnn]
topics = 80
epochs = 1
start_iterations = 20
"""
FIRST_MONTH = 9
NIGHTS = {"October": 10, "November": 11, "December": 12, "Unchanged": 12}


def night(python: str, folder: Path, month: int) -> Result:
    write_vaers_feed(folder, month)
    (folder / "clintopics.toml").write_text(SETTINGS, encoding="utf-8")
    return run_command(python, folder, "run")


def demo(python: str, folder: Path) -> Result:
    """Trains in a new workspace, with the kernels compiled and Prefect's database made."""
    (folder / "clintopics.toml").unlink(missing_ok=True)
    return run_command(python, folder, "demo")


def main(folder: Path, other: str, *, only_first: bool) -> None:
    pythons = {"other": other, "this": sys.executable}
    steps = {"First": partial(night, month=FIRST_MONTH)}
    if not only_first:
        steps |= {name: partial(night, month=month) for name, month in NIGHTS.items()}
        steps["Demo"] = demo
    trials = {
        f"{step} {release}": partial(work, python, folder / release)
        for step, work in steps.items()
        for release, python in pythons.items()
    }
    found = results(folder / "results", trials)
    for result in found.values():
        result["bytes a note"] = result["bytes"] / result["manifest"]["counts"]["notes"]

    def row(step: str, measure: str) -> list[str]:
        this, other = found[f"{step} this"], found[f"{step} other"]
        figures = [f"{this[measure]:.0f}", f"{other[measure]:.0f}"]
        statuses = f"{this['status']}, {other['status']}"
        return [f"{step}, {measure}", *figures, f"{this[measure] / other[measure]:.0%}", statuses]

    rows = [row(step, "seconds") for step in steps if step != "First"]
    rows.append(row("First" if only_first else "December", "bytes a note"))
    print_table(["", "This release", "The other", "Ratio", "Statuses"], rows)


if __name__ == "__main__":
    if len(sys.argv) < 3 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute(), sys.argv[2], only_first="first" in sys.argv[3:])
