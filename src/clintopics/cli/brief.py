"""The command `brief`: prints what is new in the notes."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from clintopics.cli.options import (
    Assignments,
    Config,
    Json,
    RunChoice,
    WorkspaceFolder,
    load_command_settings,
)
from clintopics.cli.output import console, print_json, print_line, program, short_path

if TYPE_CHECKING:
    from clintopics.tasks.brief import Section
    from clintopics.tasks.workspace.run_folder import RunFolder
    from clintopics.tasks.workspace.workspace import Workspace


def brief(
    run_id: RunChoice = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Print what is new in the notes, and what was new in the last seven days."""
    from clintopics.tasks.brief import read_brief, recent_sections
    from clintopics.tasks.workspace.workspace import Workspace

    home = Workspace(load_command_settings(config, assignments, workspace).workspace)
    run = home.run(run_id)
    earlier = recent_sections(home, run)
    if as_json:
        sections = [*read_brief(run, run.manifest()).sections, *earlier]
        signals = [row for section in sections for row in section.signals]
        print_json({"run_id": run.run_id, "signals": signals})
        return
    print_line(f"Run {run.run_id}: {run.manifest().status}")
    print_brief(home, run, earlier)


def print_brief(workspace: Workspace, run: RunFolder, earlier: list[Section]) -> None:
    """Prints a run's brief, then the `earlier` sections, and last how to read the notes."""
    from clintopics.tasks.brief import CAUTION, read_brief, sentence

    told = read_brief(run, run.manifest())
    print_line()
    console().print(told.headline, style="bold")
    for notice in told.notices:
        print_line(notice)
    for heading, signals in [*told.sections, *earlier]:
        print_line(f"\n{heading}:")
        for row in signals:
            print_line(f"{row['rank']:>4}. {sentence(row)}")
    if not told.sections and not earlier:
        return

    print_line()
    console().print(CAUTION)
    command = f"{program('clintopics')} notes --workspace {shlex.quote(short_path(workspace.path))}"
    first = [*told.sections, *earlier][0].signals[0]
    if first["run_id"] != workspace.latest.resolve().name:
        command += f" --run {first['run_id']}"
    print_line(f"To read a signal's notes: {command} --signal {first['rank']}")
