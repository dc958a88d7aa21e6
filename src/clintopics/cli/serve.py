"""The command `serve`: checks the settings, starts the services, and says how to reach them."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clintopics.cli.options import (
    DEMO_WORKSPACE,
    Assignments,
    Config,
    Json,
    WorkspaceFolder,
    command_overrides,
)
from clintopics.cli.output import print_json, print_line, program, short_path
from clintopics.proxies import loopback_variables
from clintopics.schemas.errors import SettingsError

if TYPE_CHECKING:
    from clintopics.schemas.settings import Settings
    from clintopics.serve import Serving


def serve(
    demo: Annotated[bool, typer.Option("--demo", help="Serve the synthetic example.")] = False,
    cron: Annotated[
        str | None, typer.Option(help="The schedule, in UTC; by default 02:00.")
    ] = None,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535)] = 4200,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Retrain every night.

    Starts Prefect, a worker with nightly-retrain, and the MLflow UI, on 127.0.0.1.
    """
    from clintopics.api import resolve_settings
    from clintopics.example import write_example
    from clintopics.serve import serve_until_stopped
    from clintopics.tasks.execution.redaction import redact_errors

    if demo and config:
        raise SettingsError("--demo has settings of its own. Leave out --config, or use --set.")
    if demo:
        config = write_example(workspace or DEMO_WORKSPACE)
        workspace = None  # the example's settings file names it
    overrides = command_overrides(assignments, workspace)
    file = _require_settings_file(config)
    settings = resolve_settings([], overrides, file, workspace)

    work = partial(
        serve_until_stopped,
        file,
        settings,
        overridden=set(overrides),
        prefect_port=prefect_port,
        mlflow_port=mlflow_port,
        cron=cron,
        on_ready=lambda serving: _print_directions(serving, file, settings, as_json=as_json),
    )
    redact_errors("serve", work, settings.workspace)


def _require_settings_file(config: Path | None) -> Path:
    from clintopics.api import settings_file

    file = settings_file(config)
    if file is None:
        raise SettingsError(
            "The deployment needs a settings file, and there is no clintopics.toml here. Write one "
            "with `clintopics init YOUR_NOTES`, name one with --config, or try `serve --demo`."
        )
    return file


def _print_directions(serving: Serving, file: Path, settings: Settings, *, as_json: bool) -> None:
    """Prints where the services are, and the command that retrains at once."""
    no_proxy = "no_proxy=127.0.0.1 " if loopback_variables() else ""
    retrain = (
        f"{no_proxy}PREFECT_API_URL={serving.prefect}/api DO_NOT_TRACK=1 {program('prefect')} "
        "deployment run clintopics/nightly-retrain --watch"
    )
    if as_json:
        print_json(asdict(serving) | {"command": retrain})
        return
    synthetic = " (synthetic notes)" if settings.input.synthetic else ""
    workspace = shlex.quote(short_path(settings.workspace))
    show_topics = f"{program('clintopics')} topics --workspace {workspace}"
    print_line(f"Prefect:   {serving.prefect}")
    print_line(f"MLflow:    {serving.mlflow_runs}")
    print_line(f"Settings:  {short_path(file.absolute())}{synthetic}")
    print_line(f"Schedule:  {serving.cron} (UTC), while this command runs")
    print_line(f"Logs:      {short_path(serving.logs)}")
    print_line(f"\nTo retrain now, in another terminal:\n  {retrain}")
    print_line(f"Then:\n  {show_topics}")
    print_line("\nCtrl-C stops everything.")
