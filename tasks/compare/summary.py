"""Sums up a comparison: its table, its plot and the recommended numbers of topics."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from clintopics.schemas.errors import StageError
from clintopics.tasks.compare.grid import Trial
from clintopics.tasks.compare.trials import TrialResult, with_results
from clintopics.tasks.workspace.digests import digest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NEAR_THE_BEST = 1.05  # times the lowest validation perplexity
_SCORES = ("valid_perplexity", "test_perplexity", "npmi", "phrase_npmi", "c_v", "topic_diversity")
_SERIES = ["model", "settings"]  # the trials of a series differ only in topics and seed
_PANELS = {
    "valid_perplexity": "Validation perplexity (lower is better)",
    "npmi": "NPMI (higher is better)",
    "topic_diversity": "Diversity (higher is better)",
}
_MARKERS = "os^vDPX*"


def write_summary(folder: Path, trials: list[Trial], results: list[TrialResult | None]) -> Path:
    """Writes results.parquet and results.png to a new folder inside `folder`, and returns it."""
    finished = with_results(trials, results)
    if not finished:
        raise StageError("Every model of the grid diverged. Try lower learning rates.")
    rows = [_row(trial, result) for trial, result in finished]
    table = pl.DataFrame(rows, schema_overrides=dict.fromkeys(_SCORES, pl.Float64))
    table = _with_recommendation(table)

    summary = folder / digest(*(result.key for _, result in finished))[:8]
    summary.mkdir(exist_ok=True)
    table.write_parquet(summary / "results.parquet")
    _plot(table, summary / "results.png")
    return summary


def mean_over_seeds(table: pl.DataFrame) -> pl.DataFrame:
    """Returns one row for the trials that differ only in their seed."""
    return table.group_by(*_SERIES, "topics", maintain_order=True).agg(
        pl.col(*_SCORES).mean(),
        pl.first("comparison_key", "recommended"),
        seeds=pl.col("seed").n_unique(),
    )


def _row(trial: Trial, result: TrialResult) -> dict[str, Any]:
    other_settings = []
    for key, value in trial.choices.items():
        if key not in ("seed", f"{trial.model}.topics"):
            other_settings.append(f"{key}={value if isinstance(value, str) else json.dumps(value)}")
    return {
        "model": trial.model,
        "settings": " ".join(other_settings),
        "topics": result.facts.topics,
        "seed": trial.settings.seed,
        **{score: result.facts.metrics.get(score) for score in _SCORES},
        "comparison_key": result.facts.comparison_keys["valid_perplexity"],
        "seconds": (result.finished - result.started).total_seconds(),
    }


def _with_recommendation(table: pl.DataFrame) -> pl.DataFrame:
    """Adds the column `recommended`, which marks one number of topics in each series of several.

    Among the numbers whose perplexity is near the best, it is that with the highest NPMI times
    diversity, and the smaller of equals. A negative NPMI is divided by the diversity instead.
    """
    perplexity = pl.col("valid_perplexity")
    npmi = pl.col("npmi")
    diversity = pl.col("topic_diversity")
    quality = pl.when(npmi > 0).then(npmi * diversity).otherwise(npmi / diversity)
    has_rivals = pl.len().over(_SERIES) > 1
    fits_well = perplexity <= _NEAR_THE_BEST * perplexity.min().over(_SERIES)
    best = (
        mean_over_seeds(table.with_columns(recommended=False))
        .filter(has_rivals, fits_well)
        .sort(-quality, "topics", nulls_last=True)
        .unique(_SERIES, keep="first")
        .select(*_SERIES, "topics", recommended=True)
    )
    marked = table.join(best, on=[*_SERIES, "topics"], how="left", maintain_order="left")
    return marked.with_columns(pl.col("recommended").fill_null(value=False))


def _plot(table: pl.DataFrame, file: Path) -> None:
    """Draws curves over the number of topics if that varies, and else a row for each series."""
    from matplotlib.figure import Figure  # takes a second to import

    all_series = table.partition_by(_SERIES, maintain_order=True)
    # A dollar sign would start a formula.
    names = [f"{one['model'][0]} {one['settings'][0]}".replace("$", r"\$") for one in all_series]
    has_curves = any(series["topics"].n_unique() > 1 for series in all_series)
    height = 3.6 + 0.1 * len(names) if has_curves else 1.4 + 0.4 * len(names)
    figure = Figure((12, height), layout="constrained")
    panels = figure.subplots(1, len(_PANELS), sharey=not has_curves)

    for axes, (score, title) in zip(panels, _PANELS.items(), strict=True):
        axes.set(title=title)
        axes.grid(alpha=0.3)
        axes.margins(0.08)
        for place, series in enumerate(all_series):
            style = {"color": f"C{place}", "marker": _MARKERS[place % len(_MARKERS)]}
            if has_curves:
                _draw_curve(axes, series, score, names[place], style)
            else:
                axes.scatter(series[score], [place] * len(series), **style)
        if has_curves:
            axes.set(xlabel="Topics", xticks=table["topics"].unique())

    if has_curves:
        figure.legend(
            *panels[0].get_legend_handles_labels(),
            loc="outside lower center",
            ncols=3,
            title="Rings mark the recommended numbers",
        )
    else:
        panels[0].set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    if table["comparison_key"].n_unique() > 1:
        figure.suptitle("These perplexities are not all measured on the same words in the same way")
    figure.savefig(file, dpi=110)


def _draw_curve(
    axes: "Axes", series: pl.DataFrame, score: str, name: str, style: dict[str, Any]
) -> None:
    """Draws the mean score over the number of topics, with a dot for each seed."""
    means = mean_over_seeds(series).sort("topics")
    axes.plot(means["topics"], means[score], label=name, **style)
    axes.scatter(series["topics"], series[score], s=10, alpha=0.5, **style)
    recommended = means.filter("recommended")
    axes.scatter(recommended["topics"], recommended[score], s=220, c="none", edgecolors="black")
