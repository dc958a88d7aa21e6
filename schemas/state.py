"""What a workspace remembers beyond its runs, in state.json."""

import secrets

from pydantic import BaseModel, Field

FORMAT_VERSION = 1


class State(BaseModel):
    format_version: int = FORMAT_VERSION
    # Tells this workspace's registered models from others' in one MLflow store.
    workspace_id: str = Field(default_factory=lambda: secrets.token_hex(8))
    rolled_back_to: str | None = None  # while it is set, no new run is promoted
    publishing: str | None = None  # a run whose last steps a kill may have cut short
    untracked: list[str] = []  # runs that MLflow does not have yet
    next_topic_ids: dict[str, int] = {}  # by model
    topic_names: dict[str, dict[int, str]] = {}  # by model and topic id
