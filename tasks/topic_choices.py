"""What users choose about topics: their names, and which are hidden or merged.

The choices are kept by topic id in the workspace's state, and copied into the table `topics`. They
change how topics are shown, and never a model or `note_topics`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.state import State
from clintopics.tasks.workspace.checksums import damaged_files
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace

# The columns of `topics` that the first release did not have.
_LATER_COLUMNS = {
    "seeded": pl.lit(False),
    "style": pl.lit(False),
    "hidden": pl.lit(False),
    "merged_into": pl.lit(None, pl.Int32),
}


def name_topic(workspace: Workspace, model: str, topic_id: int, name: str) -> None:
    """Names a topic in the current run and in all later ones. An empty name removes it."""
    name = " ".join(name.split())
    with _choosing(workspace) as state:
        names = state.topic_names.setdefault(model, {})
        if name:
            names[topic_id] = name
        else:
            names.pop(topic_id, None)


def hide_topic(workspace: Workspace, model: str, topic_id: int) -> None:
    """Leaves a topic out of the terminal and the report, with those that are merged into it."""
    with _choosing(workspace) as state:
        state.merged_topics.get(model, {}).pop(topic_id, None)
        state.hidden_topics.setdefault(model, set()).add(topic_id)


def show_topic(workspace: Workspace, model: str, topic_id: int) -> None:
    """Shows a hidden or merged topic by itself again."""
    with _choosing(workspace) as state:
        state.merged_topics.get(model, {}).pop(topic_id, None)
        state.hidden_topics.get(model, set()).discard(topic_id)


def merge_topic(workspace: Workspace, model: str, topic_id: int, into: int) -> None:
    """Shows a topic, and those that are merged into it, as part of another."""
    with _choosing(workspace) as state:
        merged = state.merged_topics.setdefault(model, {})
        topics = chosen_topics(workspace.run(), model, state).filter(topic_id=into)
        target = topics.select(pl.coalesce("merged_into", "topic_id")).item()
        if topics["hidden"].item():
            raise SettingsError(
                f"Topic {target} is hidden. First show it with --topic {target} --show, or hide "
                f"topic {topic_id} too."
            )
        if topic_id in (into, target):
            raise SettingsError(
                f"That would merge topic {topic_id} into itself. Choose another topic, or first "
                f"undo the merge with --topic {into} --show."
            )
        followers = [other for other, its_target in merged.items() if its_target == topic_id]
        merged |= dict.fromkeys([topic_id, *followers], target)
        state.hidden_topics.get(model, set()).discard(topic_id)


@contextmanager
def _choosing(workspace: Workspace) -> Iterator[State]:
    with workspace.changing_state() as state:
        yield state
        write_choices(workspace.run(), state)


def write_choices(run: RunFolder, state: State) -> None:
    """Copies the choices into the run's table `topics`, if that changes it.

    All parts are written or none, so that they have the same columns. A damaged table is left.
    """
    folder = run.path / "topics"
    if not folder.exists() or damaged_files(folder):
        return
    parts = {file.stem: chosen_topics(run, file.stem, state) for file in folder.glob("*.parquet")}
    if all(topics.equals(read_topics(run, model)) for model, topics in parts.items()):
        return
    for model, topics in parts.items():
        run.write("topics", model, topics.drop("run_id"))


def ended_choices(run: RunFolder, state: State) -> Iterator[str]:
    """Yields a warning for each topic that a user named, hid or merged, and this run retires."""
    retired = run.scan("topic_lineage").filter(status="retired").select("model", "topic_id")
    for model, topic_id in retired.collect().iter_rows():
        merged = state.merged_topics.get(model, {})
        choices = {
            "named": state.topic_names.get(model, {}),
            "hidden": state.hidden_topics.get(model, set()),
            "merged": [*merged, *merged.values()],
        }
        made = " and ".join(choice for choice, ids in choices.items() if topic_id in ids)
        if made:
            yield (
                f"{model}'s topic {topic_id}, which was {made}, has retired. If a new topic has "
                "its theme, choose again with `clintopics topics`."
            )


def read_topics(run: RunFolder, model: str) -> pl.DataFrame:
    """Returns a model's rows of `topics`, with all of today's columns."""
    topics = run.read("topics", model)
    lacking = {name: value for name, value in _LATER_COLUMNS.items() if name not in topics}
    return topics.with_columns(**lacking)


def chosen_topics(run: RunFolder, model: str, state: State) -> pl.DataFrame:
    """Returns a model's rows of `topics` as the state's choices make them."""
    topics = read_topics(run, model)
    ids = topics["topic_id"].to_list()
    manifest = run.manifest() if run.manifest_file.exists() else run.draft_manifest()
    names = {topic_id: name for name, topic_id in manifest.models[model].seeded.items()}
    names |= state.topic_names.get(model, {})
    # A topic stands by itself again if the one that it was merged into has retired.
    merged = {one: into for one, into in state.merged_topics.get(model, {}).items() if into in ids}
    hidden = state.hidden_topics.get(model, set())
    return topics.with_columns(
        name=pl.Series(map(names.get, ids), dtype=pl.String),
        hidden=pl.Series([merged.get(one, one) in hidden for one in ids], dtype=pl.Boolean),
        merged_into=pl.Series(map(merged.get, ids), dtype=pl.Int32),
    )


def as_shown(topics: pl.DataFrame) -> pl.DataFrame:
    """Returns one model's topics as people see them: the commonest first, and those of style last.

    A topic's `prevalence` includes that of the topics merged into it, whose ids are in `merged`.
    Hidden and merged topics have no row.
    """
    whole = pl.coalesce("merged_into", "topic_id")
    parts = pl.col("topic_id").filter(pl.col("merged_into").is_not_null())
    sums = topics.group_by(whole.alias("whole")).agg(total=pl.sum("prevalence"), merged=parts)
    shown = topics.filter(~pl.col("hidden"), pl.col("merged_into").is_null())
    shown = shown.join(sums, left_on="topic_id", right_on="whole")
    shown = shown.with_columns(prevalence="total").drop("total")
    return shown.sort("style", "prevalence", "topic_id", descending=[False, True, False])
