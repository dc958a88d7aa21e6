"""Runs a flow in this process, with a temporary Prefect server if the user has none."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from clintopics.schemas.settings import Settings
from clintopics.tasks.checks import check_quickly
from clintopics.tasks.config.loading import DEFAULT_FILE, as_toml
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.workspace.layout import scratch_folder


@contextmanager
def launched(settings: Settings, only: Collection[str] | None = None) -> Iterator[str]:
    """The flow's `config`. Prefect stores its parameters, so queries and names travel by file."""
    redact_errors("check", partial(check_quickly, settings))
    log.info("starting Prefect")
    os.environ.setdefault("PREFECT_SERVER_ALLOW_EPHEMERAL_MODE", "true")
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
    # Prefect would repeat each error with a traceback, and complain as its temporary server stops.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
    from clintopics.flows.server import connect

    connect()
    with scratch_folder(settings.workspace) as folder, _password_for_libpq(settings):
        (folder / DEFAULT_FILE).write_text(as_toml(settings, only), encoding="utf-8")
        yield str(folder / DEFAULT_FILE)


@contextmanager
def _password_for_libpq(settings: Settings) -> Iterator[None]:
    before = os.environ.get("PGPASSWORD")
    os.environ.update(settings.input.environment())
    try:
        yield
    finally:
        os.environ.pop("PGPASSWORD", None)
        os.environ.update({} if before is None else {"PGPASSWORD": before})
