"""Connects to Prefect. Without a server of the user's, Prefect starts a temporary one."""

import signal

from prefect import get_client


def connect() -> None:
    """Makes the first connection, so that a temporary server starts with Ctrl-C blocked.

    Ctrl-C would otherwise end the server before the flow, which would then retry its last calls
    for over a minute.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        get_client(sync_client=True)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
