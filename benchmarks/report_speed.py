"""The size of a report with 200 topics in each model, and how fast Chromium answers in it.

    CLINTOPICS_DATA=... python benchmarks/report_speed.py FOLDER

It runs on all of VAERS, with little training.
"""

import os
import shutil
import sys
from pathlib import Path

from corpora import data
from playwright.sync_api import sync_playwright

import clintopics

SETTINGS = {
    "tpm": {"topics": 200, "iterations": 25, "start_iterations": 50},
    "metrnn": {"topics": 200, "hidden": 16, "epochs": 1, "start_iterations": 50},
}
# An element's id, its event, and the values that it is given in turn.
ACTIONS = {
    "A key in the search": ("search", "input", ["m", "my", "myo", "myoc", "myocarditis"]),
    "A step of the slider": ("relevance", "input", ["0", "0.3", "0.7", "1"]),
    "Another model": ("model", "change", ["metrnn", "tpm"]),
}
SLOWEST = """([id, event, values]) => Math.max(...values.map((value) => {
  const [element, started] = [document.getElementById(id), performance.now()];
  element.value = value;
  element.dispatchEvent(new Event(event, { bubbles: true }));
  document.body.getBoundingClientRect();  // waits for the layout
  return performance.now() - started;
}))"""


def main(folder: Path) -> None:
    settings = SETTINGS | {"tracking": {"folder": folder}}
    report = clintopics.run(data("vaers"), settings=settings, workspace=folder / "workspace").report
    print(f"{report.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(report.as_uri())
        loaded = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventEnd")
        print(f"Opening: {loaded:.0f} ms")
        for name, action in ACTIONS.items():
            print(f"{name}: at most {page.evaluate(SLOWEST, action):.0f} ms")


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
