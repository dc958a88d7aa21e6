"""The run in progress: the one argument that every stage takes."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

from clintopics.schemas.manifest import ManifestUpdate, Status
from clintopics.schemas.settings import Settings, TextStage
from clintopics.tasks.execution.progress import log
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace


class RunContext:
    """What a stage needs to know of its run. It holds paths and settings, and never a note.

    It is no dataclass, because Prefect would look inside one and draw an edge between all tasks
    that share a field.

    Attributes:
        settings: All settings.
        run: The folder that the stages read and write.
        workspace: Where checkpoints, caches and the state are kept.
        use_cache: Whether to use the note cache, which needs the workspace's write lock.
        until: The text stage after which to stop, if any.
        cold: Whether the models must be trained from scratch.
        purge: Whether older runs that have seen deleted notes are to be removed.
        parent: The run that was current when this one began, if there was one.
        baseline: The run whose notes these are compared with. It is the parent, unless damage
            has left the current run nothing but its notes.
        status: "running" until the run is published or found to be unchanged.
        counts: What the stage that returned this context has counted, such as `notes`.
    """

    def __init__(self, settings: Settings, run: RunFolder) -> None:
        """Makes the context of a run that stands alone: it has no parent and uses no cache."""
        self.settings = settings
        self.run = run
        self.workspace = Workspace(settings.workspace)
        self.use_cache = False
        self.until: TextStage | None = None
        self.cold = False
        self.purge = False
        self.parent: RunFolder | None = None
        self.baseline: RunFolder | None = None
        self.status: Status | Literal["running", "unchanged"] = "running"
        self.counts: dict[str, int] = {}

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with those attributes changed. A context itself is never changed."""
        unknown = changes.keys() - vars(self).keys()
        if unknown:
            raise AttributeError(f"A RunContext has no {unknown.pop()}.")
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def warn(self, *warnings: str) -> None:
        """Logs warnings at once, while the run can still be stopped, and keeps them for later."""
        self.run.update_manifest(ManifestUpdate(warnings=list(warnings)))
        for warning in warnings:
            log.warning("Warning: %s", warning)


@contextmanager
def new_run(
    settings: Settings, *, until: TextStage | None = None, cold: bool = False, purge: bool = False
) -> Iterator[RunContext]:
    """Locks the workspace, and yields the context of a new run in it."""
    with Workspace(settings.workspace).new_run() as run:
        yield RunContext(settings, run).replace(use_cache=True, until=until, cold=cold, purge=purge)
