"""Starts, watches and stops the processes of `clintopics serve`."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from clintopics.schemas.errors import StageError
from clintopics.tasks.execution.guardian import guarded_variables

_START_SECONDS = 240
_STOP_SECONDS = 20
_SECONDS_BETWEEN_ROUNDS = 60


class Services:
    """The processes that `serve` has started. Messages and log files bear their names."""

    def __init__(self, folder: Path, environment: dict[str, str], on_exit: ExitStack) -> None:
        """The processes run in `folder`, and are stopped when `on_exit` closes, the last first."""
        self._folder = folder
        self._environment = environment
        self._on_exit = on_exit
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: list[str], variables: dict[str, str] | None = None) -> None:
        """Starts `python -m` with the command, and with any further environment variables."""
        with self._log_file(name).open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=self._folder,
                env=self._environment | (variables or {}) | guarded_variables(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its own children can be stopped with it
            )
        self._on_exit.callback(_stop, process)
        self._running[name] = process

    def run_to_end(self, name: str, command: list[str]) -> None:
        """Starts a command and waits for it to end. Raises StageError if it fails."""
        self.start(name, command)
        process = self._running.pop(name)
        self.wait_for(name, lambda: process.poll() is not None)
        if process.returncode != 0:
            raise self._error(name, "failed")

    def wait_for(self, name: str, is_ready: Callable[[], bool]) -> None:
        """Waits until a service is ready. Raises StageError after too long, or if one ends."""
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            self._check_all_running()
            if time.monotonic() > deadline:
                raise self._error(name, "did not start")
            time.sleep(0.5)

    def watch(self, now_and_then: Callable[[], None]) -> None:
        """Waits for as long as all services run, and raises StageError when one ends."""
        while True:
            now_and_then()
            for _ in range(_SECONDS_BETWEEN_ROUNDS):
                self._check_all_running()
                time.sleep(1)

    def _check_all_running(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                raise self._error(name, "stopped")

    def _error(self, name: str, what_happened: str) -> StageError:
        return StageError(f"The {name} {what_happened}. Its output is in {self._log_file(name)}.")

    def _log_file(self, name: str) -> Path:
        return self._folder / f"{name.lower().replace(' ', '-')}.log"


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Asks a process and its children to stop, and after a while kills those that are left."""
    if process.poll() == 0:
        return
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
