"""Gives a command a Prefect server of its own, which lasts as long as the command's process.

Prefect can do that by itself, but it first imports the whole server into this process too, and
then waits idly. Here the two processes import side by side.
"""

import atexit
import gc
import http.client
import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module

from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from clintopics.schemas.errors import StageError
from clintopics.tasks.execution.guardian import guarded_variables

_HOST = "127.0.0.1"
_START_SECONDS = 200
_STOP_SECONDS = 5
_SECONDS_FOR_A_LOOK = 0.02


class TemporaryServer:
    """The server's process. Its port takes requests at once, and holds them until it is ready."""

    def __init__(self) -> None:
        settings = get_current_settings().to_environment_variables(exclude_unset=True)
        with socket.create_server((_HOST, 0)) as listener:
            self._port = listener.getsockname()[1]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
                env=os.environ | settings | guarded_variables(),
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # or Ctrl-C would end it before the flow's last calls
            )
        self.url = f"http://{_HOST}:{self._port}/api"
        atexit.register(self._stop)

    def answers(self, seconds: float = _SECONDS_FOR_A_LOOK) -> bool:
        """Returns whether the server answers within that time."""
        connection = http.client.HTTPConnection(_HOST, self._port, timeout=seconds)
        try:
            connection.request("GET", "/api/health")
            return connection.getresponse().status == http.client.OK
        except OSError:
            return False
        finally:
            connection.close()

    def wait(self) -> None:
        """Waits until the server is ready. Raises StageError if it has ended, or takes too long."""
        if self.answers(_START_SECONDS):
            return
        self._stop()
        temporary_server.cache_clear()
        raise StageError(
            "Prefect's temporary server did not start. Check that the disk of "
            f"{get_current_settings().home} is not full. If prefect.db in that folder is damaged, "
            "move it away."
        )

    def _stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()


@cache
def temporary_server() -> TemporaryServer:
    """Returns this process's server, and starts it the first time."""
    return TemporaryServer()


def connected(needed_later: Iterable[str]) -> AbstractContextManager[object]:
    """Checks the user's Prefect server, or else returns a context that uses a temporary one.

    It imports the modules `needed_later` for as long as the temporary server takes to start.
    """
    address = get_current_settings().api.url
    if address:
        from clintopics.flows.server import check_server

        check_server(address)
        return nullcontext()

    server = temporary_server()
    for module in needed_later:
        if server.answers():
            break
        import_module(module)
    server.wait()
    return temporary_settings({PREFECT_API_URL: server.url})


def _serve(listener: socket.socket) -> None:
    """Runs the server, without its UI and without the services that schedule runs."""
    gc.disable()  # it would search the many new objects again and again
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True)
    gc.freeze()
    gc.enable()
    uvicorn.Server(uvicorn.Config(app, log_level="critical", lifespan="on")).run([listener])


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
