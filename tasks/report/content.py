"""The data that the report's script shows. A topic is known by its place in the model's list."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clintopics.models.notes import Reals
from clintopics.tasks.report.terms import Listing, Terms
from clintopics.tasks.workspace.run_folder import RunFolder

DISCOVERY_RATE = 0.05


@dataclass(frozen=True)
class Detail:
    """How much the report holds. Every word of the vocabulary can always be searched for."""

    models: int
    phrases: int  # that can be searched for, and as many written forms
    terms: int  # in each list
    effects: int  # for each topic, and for each value
    periods: int


@dataclass(frozen=True)
class Topics:
    name: str
    names: dict[int, str]  # the user's
    listing: Listing
    places: Reals


def content(run: RunFolder, terms: Terms, models: list[Topics], detail: Detail) -> dict[str, Any]:
    shown = [_model(run, model, detail) for model in models[: detail.models]]
    commonest = terms.words + np.argsort(-terms.counts[terms.words :], kind="stable")
    listed = {entry[0] for model in shown for topic in model["topics"] for entry in topic["terms"]}
    kept = sorted({*range(terms.words), *commonest[: detail.phrases].tolist(), *listed})
    places = {term: place for place, term in enumerate(kept)}
    for model in shown:
        model["homes"] = [model["homes"][term] for term in kept]
        for entry in (entry for topic in model["topics"] for entry in topic["terms"]):
            entry[0] = places[entry[0]]
    aliases = [(form, places[term]) for form, term in terms.aliases if term in places]
    return {
        "labels": [terms.labels[term] for term in kept],
        "groups": "".join(str(terms.groups[term]) for term in kept),
        "words": terms.words,
        "aliases": aliases[: detail.phrases],
        "listLength": detail.terms,
        "models": shown,
        "vocabularies": _vocabularies(run, detail),
    }


def _model(run: RunFolder, model: Topics, detail: Detail) -> dict[str, Any]:
    name, listing = model.name, model.listing
    rows = run.read("topics", name)
    places = rows.select("topic_id").with_row_index("topic")
    lineage = dict(run.read("topic_lineage", name, ["topic_id", "status"]).iter_rows())
    trends = run.read("topic_trends", name)
    periods = trends.unique("period", maintain_order=True).tail(detail.periods)
    trends = trends.join(periods, on="period", how="semi", nulls_equal=True, maintain_order="left")
    topics = [
        {
            "id": row["topic_id"],
            "label": row["label"],
            "name": model.names.get(row["topic_id"]),
            "share": round(row["prevalence"], 5),
            "npmi": row["npmi"] and round(row["npmi"], 2),
            "new": lineage[row["topic_id"]] == "new" and "kept" in lineage.values(),
            "place": model.places[k].round(2).tolist(),
            "terms": listing.candidates(k, detail.terms),
            "continuations": listing.continuations(k) if name == "tpm" else [],
            "trend": _percent(trends.filter(topic_id=row["topic_id"]), "prevalence", "low", "high"),
            "rising": trends.filter(topic_id=row["topic_id"])["rising"].arg_true().to_list(),
        }
        for k, row in enumerate(rows.iter_rows(named=True))
    ]
    return {
        "name": name,
        "topics": topics,
        "homes": listing.homes(),
        "unit": periods["unit"].first(),
        "periods": periods.select(pl.col("period").cast(pl.String), "status", "notes").rows(),
        **_effects(
            run.read("topic_effects", name).join(places, on="topic_id", maintain_order="left"),
            detail,
        ),
    }


def _effects(effects: pl.DataFrame, detail: Detail) -> dict[str, Any]:
    """The discoveries that are surest to be large, of each topic and of each value."""
    values = effects.select("field", "value", "notes").unique(maintain_order=True).with_row_index()
    found = effects.filter(pl.col("q_value") <= DISCOVERY_RATE).join(values, on=["field", "value"])
    rank = pl.min_horizontal(pl.col("low", "high").abs()).rank("ordinal", descending=True)
    sign = pl.col("effect") > 0
    found = found.sort("index", "topic").filter(
        (rank.over("topic", sign) <= detail.effects) | (rank.over("index", sign) <= detail.effects)
    )
    keys, numbers = found.select("topic", "index").rows(), _percent(found, "effect", "low", "high")
    return {
        "values": values.drop("index").rows(),
        "effects": [[*key, *sizes] for key, sizes in zip(keys, numbers, strict=True)],
    }


def _vocabularies(run: RunFolder, detail: Detail) -> list[Any]:
    """[field, value, model, terms], of the first model that has them."""
    terms = run.scan("metadata_terms").filter(pl.col("rank") <= 2 * detail.terms).collect()
    first = next((name for name in run.draft_manifest().models if name in terms["model"]), None)
    ranked = terms.filter(model=first or "")
    return ranked.group_by("field", "value", "model", maintain_order=True).agg("term").rows()


def _percent(frame: pl.DataFrame, *columns: str) -> list[Any]:
    return frame.select((pl.col(columns) * 100).round_sig_figs(3).round(3)).rows()
