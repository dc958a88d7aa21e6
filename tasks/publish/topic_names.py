"""Keeps the names that users give topics, in the workspace's state and in the table `topics`."""

import polars as pl

from clintopics.tasks.workspace.checksums import damaged_files
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace


def name_topic(workspace: Workspace, model: str, topic_id: int, name: str) -> None:
    """Names a topic in the current run and in all later ones. An empty name removes it."""
    name = " ".join(name.split())
    with workspace.changing_state() as state:
        names = state.topic_names.setdefault(model, {})
        if name:
            names[topic_id] = name
        else:
            names.pop(topic_id, None)
        write_names(workspace.run(), state.topic_names)


def write_names(run: RunFolder, names: dict[str, dict[int, str]]) -> None:
    """Fills the column `topics.name` from the names by model and topic id."""
    for model, names_by_id in names.items():
        if not (run.path / "topics" / f"{model}.parquet").exists() or damaged_files(
            run.path / "topics"
        ):
            continue
        topics = run.read("topics", model).drop("run_id")
        column = pl.Series(map(names_by_id.get, topics["topic_id"]), dtype=pl.String)
        run.write("topics", model, topics.with_columns(name=column))
