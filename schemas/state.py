"""What a workspace remembers beyond its runs, in state.json."""

from datetime import datetime

from pydantic import BaseModel

FORMAT_VERSION = 1


class State(BaseModel):
    """The content of state.json."""

    format_version: int = FORMAT_VERSION
    rolled_back_to: str | None = None  # while it is set, no new run is promoted
    publishing: str | None = None  # a run whose last steps a kill may have cut short
    purge_asked: datetime | None = None  # until a purge is done, every run is cold and purges

    # The MLflow outbox: what MLflow has yet to be told.
    untracked: list[str] = []  # runs to record
    removed: list[str] = []  # runs whose registered models are to be deleted
    purging_mlflow: bool = False  # whether a purge is waiting for those to be deleted

    # Where MLflow has copies of the weights, so that a purge finds them from anywhere.
    weights_folders: list[str] = []  # each is absolute, or relative to the workspace
    remote_weights: dict[str, str] = {}  # by run id: the server that they were sent to

    next_topic_ids: dict[str, int] = {}  # by model
    topic_names: dict[str, dict[int, str]] = {}  # by model and topic id
    hidden_topics: dict[str, set[int]] = {}  # by model
    merged_topics: dict[str, dict[int, int]] = {}  # by model and topic id: what it is merged into
