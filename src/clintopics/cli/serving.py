"""`clintopics serve`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from clintopics.api import resolve_settings, settings_file
from clintopics.cli.output import near, print_json, program, say
from clintopics.schemas.errors import SettingsError
from clintopics.serve import Addresses, serve
from clintopics.tasks.checks import check_quickly
from clintopics.tasks.config.options import flatten
from clintopics.tasks.execution.redaction import redact_errors


def serve_and_show(
    config: Path | None,
    overrides: dict[str, Any],
    workspace: Path | None,
    ports: tuple[int, int],
    cron: str | None,
    *,
    as_json: bool,
) -> None:
    file = settings_file(config)
    if file is None:
        raise SettingsError(
            "The deployment needs a settings file, and there is no clintopics.toml here. Write one "
            "with `clintopics init YOUR_NOTES`, name one with --config, or try `serve --demo`."
        )
    settings = resolve_settings([], overrides, file, workspace)
    redact_errors("check", partial(check_quickly, settings), settings.workspace)
    given = {*flatten(overrides), *(["workspace"] if workspace else [])}

    def ready(addresses: Addresses) -> None:
        command = (
            f"PREFECT_API_URL={addresses.prefect}/api DO_NOT_TRACK=1 {program('prefect')} "
            "deployment run clintopics/nightly-retrain --watch"
        )
        if as_json:
            print_json(asdict(addresses) | {"command": command})
            return
        notes = " (synthetic notes)" if settings.input.synthetic else ""
        say(f"Prefect:   {addresses.prefect}")
        say(f"MLflow:    {addresses.mlflow}")
        say(f"Settings:  {near(file.absolute())}{notes}")
        say(f"Schedule:  {addresses.cron} (UTC), while this command runs")
        say(f"Logs:      {near(addresses.logs)}")
        say(f"\nTo retrain now, in another terminal:\n  {command}")
        say(f"Then:\n  {program('clintopics')} topics --workspace {near(settings.workspace)}")
        say("\nCtrl-C stops everything.")

    serve(
        file,
        settings,
        given,
        prefect_port=ports[0],
        mlflow_port=ports[1],
        cron=cron,
        ready=ready,
    )
