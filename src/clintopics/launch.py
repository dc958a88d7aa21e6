"""Prepares this process to run a flow, with a temporary Prefect server if the user has none."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from clintopics.schemas.settings import NotifySettings, Settings
from clintopics.tasks.checks import check_quickly
from clintopics.tasks.config.loading import DEFAULT_FILE
from clintopics.tasks.config.privacy import password_environment
from clintopics.tasks.config.writing import to_toml
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.workspace.files import PRIVATE
from clintopics.tasks.workspace.workspace import Workspace, scratch_folder

_PREFECT_DEFAULTS = {
    # Prefect would repeat each error with a traceback, and complain as its temporary server stops.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
}


@contextmanager
def launched(settings: Settings, only: Collection[str] | None = None) -> Iterator[str]:
    """Connects to Prefect, and yields a temporary settings file for the flow's `config`.

    The settings travel by file because Prefect stores a flow's parameters. With `only`, the file
    has just those keys and the folders.
    """
    redact_errors("check", partial(check_quickly, settings), settings.workspace)
    log.info("starting Prefect")
    for name, value in _PREFECT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    find_prefect_home(settings.workspace)

    # Prefect reads the environment as it is imported.
    from clintopics.flows.temporary_server import connected

    keys = None if only is None else {*only, "workspace", "tracking.folder"}
    with (
        connected(_slow_imports(settings)),  # first, so that no server inherits the password
        scratch_folder(settings.workspace) as folder,
        _password_in_environment(settings),
    ):
        # This process sends the notifications, so their addresses need not be written anywhere.
        for_the_flow = settings.model_copy(update={"notify": NotifySettings()})
        (folder / DEFAULT_FILE).write_text(to_toml(for_the_flow, keys), encoding="utf-8")
        yield str(folder / DEFAULT_FILE)


def find_prefect_home(workspace: Path) -> None:
    """Gives Prefect a folder in the workspace if its own cannot be written to.

    Call it before Prefect is imported.
    """
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect")
    try:
        home.expanduser().mkdir(PRIVATE, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home.expanduser()).close()
    except (OSError, RuntimeError):  # the latter if the account has no home at all
        os.environ["PREFECT_HOME"] = str(Workspace(workspace).private_folder("prefect"))


def _slow_imports(settings: Settings) -> list[str]:
    """Lists the modules that take a night seconds to import, in the order of their use."""
    modules = ["clintopics.flows.pipeline", "clintopics.tasks.tracking.runs"]
    modules.append("mlflow.store.tracking.sqlalchemy_store")
    if settings.phrases.enabled:
        modules.append("clintopics.tasks.phrases.extractor")
    if "metrnn" in settings.models:
        modules.append("clintopics.models.metrnn.estimator")
    return modules


@contextmanager
def _password_in_environment(settings: Settings) -> Iterator[None]:
    """Sets PGPASSWORD for a while, so that the database's password is written nowhere."""
    before = os.environ.get("PGPASSWORD")
    os.environ.update(password_environment(settings.input))
    try:
        yield
    finally:
        os.environ.pop("PGPASSWORD", None)
        if before is not None:
            os.environ["PGPASSWORD"] = before
