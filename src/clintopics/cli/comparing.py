"""`clintopics compare`."""

import shlex
from pathlib import Path
from typing import Any

import polars as pl

from clintopics.cli.output import console, near, print_json, printable, say, table
from clintopics.launch import launched
from clintopics.schemas.settings import Settings
from clintopics.tasks.compare.grid import parse_grid, plan_trials
from clintopics.tasks.compare.summary import mean_over_seeds
from clintopics.tasks.config.loading import load_settings, read_file
from clintopics.tasks.config.options import flat_values, flatten, is_path

_COLUMNS = {
    "valid_perplexity": ",.1f",
    "npmi": ".3f",
    "phrase_npmi": ".3f",
    "topic_diversity": ".2f",
}


def compare_and_show(
    assignments: list[str], config: Path | None, overrides: dict[str, Any], *, as_json: bool
) -> None:
    def settings_with(choices: dict[str, Any]) -> Settings:
        return load_settings(config, overrides | choices)

    grid, settings = parse_grid(assignments), settings_with({})
    plan_trials(grid, settings_with)  # refuses a wrong value before Prefect starts
    for key in filter(is_path, grid):  # the flow would look for them beside its own settings file
        grid[key] = [flat_values(settings_with({key: v}))[key] for v in grid[key]]
    # Only what was given travels, so that a profile in the grid can fill in the rest.
    with launched(settings, {*read_file(config), *flatten(overrides)}) as file:
        from clintopics.flows.comparison import compare

        folder = Path(compare(grid=grid, config=file))
    results = pl.read_parquet(folder / "results.parquet", glob=False)
    means = mean_over_seeds(results)
    best = means.filter("recommended").select("model", "settings", "topics")
    if as_json:
        print_json({"path": folder, "results": results.to_dicts(), "recommended": best.to_dicts()})
        return

    keys = means["comparison_key"].unique(maintain_order=True).to_list()
    listing = table("model", "settings", "topics", "seeds", "group", *_COLUMNS)
    for row in means.iter_rows(named=True):
        scores = ("" if row[c] is None else format(row[c], style) for c, style in _COLUMNS.items())
        topics = f"{row['topics'] or ''}{' *' if row['recommended'] else ''}"
        group = str(keys.index(row["comparison_key"]) + 1)
        listing.add_row(
            row["model"], printable(row["settings"]), topics, str(row["seeds"]), group, *scores
        )
    console().print(listing)
    say("Scores are means over the seeds. Perplexities compare only within a group.")
    for model, others, topics in best.iter_rows():
        say(f"* Recommended: {model}.topics={topics}{f' with {others}' if others else ''}")
    say(f"Table and plot: {shlex.quote(near(folder))}")
    say(f"MLflow: the run `compare {folder.name}` of the experiment {settings.tracking.experiment}")
