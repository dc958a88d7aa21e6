"""Sends notifications to `notify.urls`, through Apprise.

A notification leaves the machine, so it holds only the status, the number of new signals and where
to look, and never a reason or a term. An address may hold a secret, so it is in no message or log.
"""

import logging
import shlex
import socket
import threading
from contextlib import suppress
from typing import Any

from clintopics.schemas.attempt import Attempt
from clintopics.schemas.settings import Settings
from clintopics.tasks.execution.progress import log
from clintopics.tasks.monitoring.attempts import ended_nights, save_attempt
from clintopics.tasks.workspace.workspace import Workspace

_SECONDS_TO_DELIVER = 60

_told: set[str] = set()  # attempts, in case a full disk keeps their records from saying so


def notify_of(settings: Settings, attempt: Attempt, *, previous: Attempt | None) -> None:
    """Tells of an attempt that went wrong, of the first good one after it, and of new signals."""
    if attempt.status == "failed":
        send(settings, "the night failed", "failure")
    elif attempt.status == "killed":
        send(settings, "the night failed, as its run was killed", "failure")
    elif attempt.held_back:
        send(settings, "the night was held back", "warning")
    elif previous and previous.went_wrong:
        send(settings, "the nights have recovered", "success")
    if attempt.new_signals:
        signals = "signal" if attempt.new_signals == 1 else "signals"
        send(settings, f"{attempt.new_signals} new {signals} in the notes", "info", command="brief")


def notify_of_missed_attempt(settings: Settings) -> None:
    """Tells of the last attempt if it went wrong and could not say so, as when it was killed."""
    if not settings.notify.urls:
        return
    workspace = Workspace(settings.workspace)
    for attempt in ended_nights(workspace)[-1:]:
        if attempt.went_wrong and not attempt.notified and attempt.attempt_id not in _told:
            _told.add(attempt.attempt_id)
            save_attempt(workspace, attempt.model_copy(update={"notified": True}))
            notify_of(settings, attempt, previous=None)


def warn_of_invalid_addresses(settings: Settings) -> None:
    """Warns of a mistyped address on a good night, before an alarm is lost to it."""
    for number, url in enumerate(settings.notify.urls, 1):
        if not len(_open(url)):
            log.warning("Warning: address %d of notify.urls is none that Apprise knows.", number)


def send(settings: Settings, news: str, kind: str, *, command: str = "status") -> None:
    """Sends the news to every address. One that cannot be reached gets only a warning.

    `kind` is Apprise's: info, success, warning or failure. `command` is the one that tells more.
    """
    title = f"clintopics: {news}"
    command = f"clintopics {command} --workspace {shlex.quote(str(settings.workspace))}"
    body = f"{title}. For more, run this on {socket.gethostname()}: {command}"
    for number, url in enumerate(settings.notify.urls, 1):
        if not _deliver(url, title, body, kind):
            log.warning(
                "Warning: the notification to address %d of notify.urls was not delivered. "
                "Try that address with `apprise -vv -b test ADDRESS`.",
                number,
            )


def _deliver(url: str, title: str, body: str, kind: str) -> bool:
    """Returns whether it was delivered. A thread sends it, so that no server keeps us waiting."""
    delivered = threading.Event()

    def work() -> None:
        with suppress(Exception):  # its message may hold the address
            if _open(url).notify(body, title, kind):
                delivered.set()

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(_SECONDS_TO_DELIVER)
    return delivered.is_set()


def _open(url: str) -> Any:
    """Returns an Apprise object, which is empty if it does not understand the address."""
    import apprise

    logging.getLogger("apprise").disabled = True  # it would log the address
    with suppress(Exception):
        return apprise.Apprise(url)
    return apprise.Apprise()
