"""Sees to it that the processes which this one starts do not outlive it, even if it is killed.

Each of them gets an environment variable as a mark, and passes it on to its own children. A small
guardian process waits on a pipe that the system closes when this process ends. It then kills
every process that has the mark. It runs this file as a script, so the file imports nothing of ours.
"""

import atexit
import os
import secrets
import subprocess
import sys
from contextlib import suppress
from functools import cache

import psutil

_EXIT_SECONDS = 10


def guarded_variables() -> dict[str, str]:
    """Returns the environment variables that make a new process end with this one."""
    return {_start_guardian(os.getpid()): "1"}


@cache
def _start_guardian(owner: int) -> str:
    """Starts the guardian of the process with that id, and returns the name of its mark."""
    mark = f"CLINTOPICS_CHILD_OF_{owner}_{secrets.token_hex(8)}"
    guardian = subprocess.Popen(
        [sys.executable, "-P", __file__, mark],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of a signal to the owner's process group
    )
    atexit.register(_dismiss, guardian)
    return mark


def _dismiss(guardian: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):
        guardian.communicate(timeout=_EXIT_SECONDS)


def _kill_marked(mark: str) -> int:
    """Kills the processes that have the mark, and returns how many there were.

    They get no time to tidy up. Nothing of theirs is half written for that, and a restart may be
    waiting for their ports.
    """
    killed = 0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if mark in process.environ():
                process.kill()
                killed += 1
    return killed


if __name__ == "__main__":
    sys.stdin.buffer.read()
    for _ in range(100):  # one may have been starting another
        if not _kill_marked(sys.argv[1]):
            break
