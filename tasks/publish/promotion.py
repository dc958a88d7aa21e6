"""Which run is current, and the names that users give its topics."""

import shutil
from pathlib import Path

import polars as pl

from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.run_folder import RunFolder


def make_current(workspace: Workspace, run: RunFolder) -> None:
    """The caller holds the workspace's lock."""
    link = workspace.private_folder("staging") / "latest"
    link.unlink(missing_ok=True)
    link.symlink_to(Path(workspace.runs.name, run.run_id))
    with workspace.changing_state() as state:
        write_names(run, state.topic_names)
        if not workspace.latest.is_symlink() and RunFolder(workspace.latest).manifest_file.exists():
            shutil.rmtree(workspace.latest)  # copying the workspace made a folder of the link
        link.replace(workspace.latest)


def release_rollback(workspace: Workspace) -> None:
    with workspace.changing_state() as state:
        state.rolled_back_to = None


def name_topic(workspace: Workspace, model: str, topic_id: int, name: str) -> None:
    """An empty name removes it."""
    with workspace.changing_state() as state:
        names = state.topic_names.get(model, {}) | {topic_id: " ".join(name.split())}
        state.topic_names[model] = {topic: text for topic, text in names.items() if text}
        write_names(workspace.run(), state.topic_names)


def write_names(run: RunFolder, names: dict[str, dict[int, str]]) -> None:
    for model, given in names.items():
        if (run.path / "topics" / f"{model}.parquet").exists():
            topics = run.read("topics", model).drop("run_id")
            column = pl.Series([given.get(topic) for topic in topics["topic_id"]], dtype=pl.String)
            run.write("topics", model, topics.with_columns(name=column))
