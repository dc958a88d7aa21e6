"""The command `compare`: runs the comparison flow on a grid of settings, and prints the scores."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clintopics.cli.options import (
    Assignments,
    Config,
    Inputs,
    Json,
    WorkspaceFolder,
    command_overrides,
)
from clintopics.cli.output import (
    console,
    format_number,
    new_table,
    print_json,
    print_line,
    printable,
    short_path,
)

if TYPE_CHECKING:
    import polars as pl

    from clintopics.schemas.settings import Settings

_SCORE_FORMATS = {
    "valid_perplexity": ",.1f",
    "npmi": ".3f",
    "phrase_npmi": ".3f",
    "topic_diversity": ".2f",
}


def compare(
    inputs: Inputs = None,
    grid: Annotated[
        list[str] | None, typer.Option("--grid", "-g", metavar="KEY=A,B", help="Repeatable.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Train and score every combination of some settings.

    It publishes nothing. Run it again to resume.
    """
    from clintopics.api import settings_file
    from clintopics.tasks.compare.grid import parse_grid, plan_trials
    from clintopics.tasks.config.loading import load_settings, read_file
    from clintopics.tasks.config.options import flat_values, is_path

    file = settings_file(config)
    overrides = command_overrides(assignments, workspace, inputs)

    def settings_with(choices: dict[str, Any]) -> Settings:
        return load_settings(file, overrides | choices)

    values = parse_grid(grid or [])
    settings = settings_with({})
    plan_trials(values, settings_with)  # refuses a wrong value before Prefect starts

    # Paths are made absolute here, or the flow would look for them beside its own settings file.
    for key in filter(is_path, values):
        resolved = [settings_with({key: path}) for path in values[key]]
        values[key] = [flat_values(one)[key] for one in resolved]

    given_keys = {*read_file(file), *overrides}
    folder = _run_flow(values, settings, given_keys)
    _print_results(folder, settings, as_json=as_json)


def _run_flow(grid: dict[str, list[Any]], settings: Settings, given_keys: set[str]) -> Path:
    """Runs the comparison flow, and returns the folder of its results.

    The flow gets only the settings that the user gave, so that a profile in the grid can fill in
    the rest.
    """
    from clintopics.launch import launched

    with launched(settings, given_keys) as config:
        from clintopics.flows import comparison  # only now, as it imports Prefect

        return Path(comparison.compare(grid=grid, config=config))


def _print_results(folder: Path, settings: Settings, *, as_json: bool) -> None:
    import polars as pl

    from clintopics.tasks.compare.summary import mean_over_seeds

    results = pl.read_parquet(folder / "results.parquet", glob=False)
    means = mean_over_seeds(results)
    recommended = means.filter("recommended").select("model", "settings", "topics").to_dicts()
    if as_json:
        print_json({"path": folder, "results": results.to_dicts(), "recommended": recommended})
        return

    _print_means(means)
    for row in recommended:
        line = f"* Recommended: {row['model']}.topics={row['topics']}"
        if row["settings"]:
            line += f" with {row['settings']}"
        print_line(line)
    print_line(f"Table and plot: {shlex.quote(short_path(folder))}")
    experiment = settings.tracking.experiment
    print_line(f"MLflow: the run `compare {folder.name}` of the experiment {experiment}")


def _print_means(means: pl.DataFrame) -> None:
    """Prints the scores of each combination. Those with one comparison key form a group."""
    comparison_keys = means["comparison_key"].unique(maintain_order=True).to_list()
    table = new_table("model", "settings", "topics", "seeds", "group", *_SCORE_FORMATS)
    for row in means.iter_rows(named=True):
        topics = str(row["topics"] or "")
        if row["recommended"]:
            topics += " *"
        group = comparison_keys.index(row["comparison_key"]) + 1
        scores = [
            format_number(row[name], number_format)
            for name, number_format in _SCORE_FORMATS.items()
        ]
        table.add_row(
            row["model"], printable(row["settings"]), topics, str(row["seeds"]), str(group), *scores
        )
    console().print(table)
    print_line("Scores are means over the seeds. Perplexities compare only within a group.")
