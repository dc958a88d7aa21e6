"""What a workspace records of each attempt to make a run. It holds no text and no note's id."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

AttemptStatus = Literal[
    "running", "promoted", "held_back", "unchanged", "partial", "failed", "killed"
]


class Attempt(BaseModel):
    """The content of one file in the workspace's folder `attempts`."""

    format_version: int = 1
    attempt_id: str
    status: AttemptStatus = "running"
    started: datetime
    finished: datetime | None = None  # unknown if it was killed without warning
    run_id: str | None = None  # the run that it published, or found to be unchanged
    staged_run_id: str | None = None  # the run that it began to build, by which MLflow knows it
    held_back: bool = False  # whether that run is one that was held back
    new_signals: int = 0  # of the run that it promoted
    reason: str | None = None  # why it failed, was killed or was held back
    trial: bool = False  # it was to stop early, and so says nothing of the workspace's health
    stale_hours: float | None = None  # its setting, for a `status` without the settings file
    notified: bool = False  # whether `notify.urls` have been dealt with

    @property
    def went_wrong(self) -> bool:
        """Whether it ended in a way that someone should look into."""
        return self.held_back or self.status in ("failed", "killed")

    @property
    def last_seen(self) -> datetime:
        """When it ended, or else when it began."""
        return self.finished or self.started
