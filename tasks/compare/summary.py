"""A comparison's table, plot and recommended numbers of topics."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from clintopics.tasks.compare.cells import Outcome
from clintopics.tasks.compare.grid import Cell
from clintopics.tasks.workspace.digests import digest

_NEAR_THE_BEST = 1.05  # of the validation perplexity
_SCORES = ("valid_perplexity", "test_perplexity", "npmi", "phrase_npmi", "c_v", "topic_diversity")
_PLOTTED = {
    "valid_perplexity": "Validation perplexity (lower is better)",
    "npmi": "NPMI (higher is better)",
    "topic_diversity": "Diversity (higher is better)",
}


def write_summary(folder: Path, cells: list[Cell], outcomes: list[Outcome]) -> Path:
    """Returns a folder with results.parquet and results.png."""
    table = _with_recommendation(
        pl.DataFrame(
            list(map(_row, cells, outcomes)), schema_overrides=dict.fromkeys(_SCORES, pl.Float64)
        )
    )
    place = folder / digest(*(outcome.key for outcome in outcomes))[:8]
    place.mkdir(exist_ok=True)
    table.write_parquet(place / "results.parquet")
    _plot(table, place / "results.png")
    return place


def averaged(table: pl.DataFrame) -> pl.DataFrame:
    """Over the seeds."""
    return table.group_by("model", "settings", "topics", maintain_order=True).agg(
        pl.col(*_SCORES).mean(),
        pl.first("comparison_key", "recommended"),
        seeds=pl.col("seed").n_unique(),
    )


def _row(cell: Cell, outcome: Outcome) -> dict[str, Any]:
    own = {k: v for k, v in cell.choices.items() if k not in ("seed", f"{cell.model}.topics")}
    written = (f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in own.items())
    return {
        "model": cell.model,
        "settings": " ".join(written),
        "topics": outcome.facts.topics,
        "seed": cell.settings.seed,
        **{score: outcome.facts.metrics.get(score) for score in _SCORES},
        "comparison_key": outcome.facts.comparison_keys["valid_perplexity"],
        "seconds": (outcome.finished - outcome.started).total_seconds(),
    }


def _with_recommendation(table: pl.DataFrame) -> pl.DataFrame:
    """Among the numbers of topics whose perplexity is near the best, that with the highest NPMI
    times diversity; the smaller of equals. Diversity divides a negative NPMI."""
    alike = ["model", "settings"]
    perplexity, npmi, diversity = map(pl.col, _PLOTTED)
    quality = pl.when(npmi > 0).then(npmi * diversity).otherwise(npmi / diversity)
    best = (
        averaged(table.with_columns(recommended=False))
        .filter(
            pl.len().over(alike) > 1, perplexity <= _NEAR_THE_BEST * perplexity.min().over(alike)
        )
        .sort(-quality, "topics", nulls_last=True)
        .unique(alike, keep="first")
        .select(*alike, "topics", recommended=True)
    )
    marked = table.join(best, on=[*alike, "topics"], how="left", maintain_order="left")
    return marked.with_columns(pl.col("recommended").fill_null(value=False))


def _plot(table: pl.DataFrame, file: Path) -> None:
    """Lines over the number of topics if that varies, and else a row for each setting."""
    from matplotlib.figure import Figure

    series = table.partition_by("model", "settings", maintain_order=True)
    names = [f"{one['model'][0]} {one['settings'][0]}".replace("$", r"\$") for one in series]
    curves = any(one["topics"].n_unique() > 1 for one in series)
    figure = Figure(
        (12, 3.6 + 0.1 * len(series) if curves else 1.4 + 0.4 * len(series)), layout="constrained"
    )
    panels = figure.subplots(1, len(_PLOTTED), sharey=not curves)
    for axes, (score, title) in zip(panels, _PLOTTED.items(), strict=True):
        axes.set(title=title, xlabel="Topics" if curves else "")
        axes.grid(alpha=0.3)
        axes.margins(0.08)
        for place, one in enumerate(series):
            style: dict[str, Any] = {"color": f"C{place}", "marker": "os^vDPX*"[place % 8]}
            if curves:
                means = averaged(one).sort("topics")
                axes.plot(means["topics"], means[score], label=names[place], **style)
                axes.scatter(one["topics"], one[score], s=10, alpha=0.5, **style)
                chosen = means.filter("recommended")
                axes.scatter(chosen["topics"], chosen[score], 220, "none", edgecolors="black")
                axes.set_xticks(table["topics"].unique())
            else:
                axes.scatter(one[score], [place] * len(one), **style)
    if curves:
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
