"""Deals with Prefect's server: the user's own, or that of `clintopics serve`."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import State, StateType
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Crashed

from clintopics.schemas.errors import SettingsError, StageError
from clintopics.tasks.config.privacy import without_login
from clintopics.tasks.execution.progress import log
from clintopics.tasks.workspace.files import exclusive_lock
from clintopics.tasks.workspace.workspace import Workspace

_UNDER_WAY = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


def check_server(address: str) -> None:
    """Raises a ClintopicsError if the user's server is down or asks for a login."""
    server = f"The Prefect server at {without_login(address)}"
    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)  # its health check needs no login
    except (httpx.HTTPError, RuntimeError) as error:  # Prefect wraps some in a RuntimeError
        cause = error.__cause__ if isinstance(error, RuntimeError) else error
        if isinstance(cause, httpx.HTTPStatusError) and cause.response.status_code in (401, 403):
            raise SettingsError(
                f"{server} asks for a login. Set PREFECT_API_AUTH_STRING to USER:PASSWORD, or "
                "PREFECT_API_KEY for Prefect Cloud."
            ) from None
        raise StageError(
            f"{server} does not answer as one ({type(cause or error).__name__}). Start it, or "
            "unset PREFECT_API_URL to run without it."
        ) from None


class OwnServer:
    """The server that `clintopics serve` starts for one workspace."""

    def __init__(self, url: str, workspace: Workspace) -> None:
        self._api = f"{url}/api"
        self._workspace = workspace
        login = get_current_settings().server.api.auth_string
        self._login = login.get_secret_value() if login else None

    def variables(self) -> dict[str, str]:
        """Returns the environment variables for the server, and for all that talk to it."""
        variables = {"PREFECT_API_URL": self._api}
        if self._login:
            variables["PREFECT_API_AUTH_STRING"] = self._login
        if not self._claim_account_database():
            folder = self._workspace.private_folder("prefect")
            log.info("Prefect's records of this workspace are kept in %s", folder)
            database = f"sqlite+aiosqlite:///{folder / 'prefect.db'}"
            variables["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = database
            variables["PREFECT_SERVER_MEMO_STORE_PATH"] = str(folder / "memo_store.toml")
        return variables

    def has_work_pool(self, name: str) -> bool:
        """Returns whether a worker has made that pool yet."""
        with suppress(ObjectNotFound, httpx.HTTPError), self._client() as client:
            return bool(client.read_work_pool(name))
        return False

    def clear_dead_runs(self, deployments: Iterable[str]) -> None:
        """Marks the runs that were under way as crashed, and frees their places in the queue.

        Call it before the worker starts. Prefect does not notice that a reboot has ended a run,
        and would make every later one wait for it.
        """
        with self._client() as client:
            names = filters.DeploymentFilterName(any_=list(deployments))
            ours = filters.DeploymentFilter(name=names)
            state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=_UNDER_WAY))
            under_way = filters.FlowRunFilter(state=state)
            for run in client.read_flow_runs(deployment_filter=ours, flow_run_filter=under_way):
                crashed: State[None] = Crashed(
                    message="The machine or `clintopics serve` stopped during it."
                )
                client.set_flow_run_state(run.id, crashed, force=True)
            for deployment in client.read_deployments(deployment_filter=ours):
                if deployment.global_concurrency_limit:
                    name = deployment.global_concurrency_limit.name
                    free = GlobalConcurrencyLimitUpdate(active_slots=0)
                    client.update_global_concurrency_limit(name, free)

    def _client(self) -> SyncPrefectClient:
        return SyncPrefectClient(self._api, auth_string=self._login)

    def _claim_account_database(self) -> bool:
        """Returns whether this workspace is the one that uses the account's Prefect database.

        A database has only one deployment of each name. So the first workspace to be served keeps
        the account's, with its history and automations, and any other has one of its own.
        """
        if (self._workspace.path / "prefect/prefect.db").exists():
            return False
        claim = get_current_settings().home / "clintopics-workspace"
        claim.parent.mkdir(parents=True, exist_ok=True)
        refusal = f"Another `clintopics serve` is holding {claim}.lock. Try again."
        with exclusive_lock(claim.with_suffix(".lock"), refusal, wait_seconds=10):
            owner = Path(os.fsdecode(claim.read_bytes())) if claim.exists() else None
            if owner and owner != self._workspace.path.resolve() and (owner / "serve").is_dir():
                return False
            claim.write_bytes(os.fsencode(self._workspace.path.resolve()))
        return True
