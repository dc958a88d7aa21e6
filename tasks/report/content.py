"""Builds the data that is embedded in the report, and that the scripts in data/ draw.

To keep the page small, things refer to each other by their index in a list. Below, `term` is an
index into `labels`, `topic` one into a model's `topics`, `value` one into its `values`, and
`period` one into its `periods`. Trends and effects are in percent.

    labels        how each term is shown: first the words, and then the phrases
    words         how many of the terms are words
    groups        a string with a digit for each term, which is its index into GROUPS
    aliases       [written form, term], for the search
    listLength    how many terms each of a topic's lists shows
    vocabularies  [field, value's name, model's name, the words that the value makes likelier]
    curves        each model's [step, validation perplexity]; stage.py adds these
    models        for each model with topics:
      name
      homes       for each term, [topic, percentage, topic, percentage, ...]
      unit        of the periods, such as "month"
      periods     [first day, status, notes]
      values      [field, value's name, notes]
      effects     [topic, value, effect, low, high]
      topics      for each topic, in the order of the list:
        id, label, npmi   as in the table `topics`
        name              the one that a user gave it, or null
        style             whether it is of mere reporting style
        seeded            whether it is one of `tpm.seeds`
        merged            the ids of the topics that a user merged into it
        share             its prevalence, from 0 to 1
        new               whether it is new while other topics were kept from the previous run
        place             [x, y] on the map
        terms             [term, uses in this topic, uses in all topics]
        continuations     [beginning, [[ending, uses], ...]]
        trend             for each period, [prevalence, low, high]
        rising            the periods in which it rises
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clintopics.models.notes import Reals
from clintopics.tasks.report.terms import Listing, Terms
from clintopics.tasks.workspace.run_folder import RunFolder

_FALSE_DISCOVERY_RATE = 0.05  # data/metadata.js states it to the reader


@dataclass(frozen=True)
class Detail:
    """The most that the report holds of each thing. Every word can always be searched for."""

    models: int
    phrases: int  # that can be searched for, and as many written forms
    terms: int  # in each list
    effects: int  # of either sign, for each topic and for each value
    periods: int  # the latest are kept


@dataclass(frozen=True)
class ModelTopics:
    """What the report needs of one model's topics, beyond the run's tables."""

    name: str  # the model's
    topics: pl.DataFrame  # as `as_shown` gives them
    listing: Listing
    places: Reals  # [topics, 2], on the map


def page_data(
    run: RunFolder, terms: Terms, models: list[ModelTopics], detail: Detail
) -> dict[str, Any]:
    """Builds the page's data, ready for `json.dumps`, with no more in it than `detail` allows."""
    model_data = [_model_data(run, model, detail) for model in models[: detail.models]]

    # The page may hold only some of the terms, so it numbers them anew.
    kept_terms = _terms_to_keep(terms, model_data, detail)
    new_number = {term: number for number, term in enumerate(kept_terms)}
    for model in model_data:
        model["homes"] = [model["homes"][term] for term in kept_terms]
        for topic in model["topics"]:
            topic["terms"] = [(new_number[term], *uses) for term, *uses in topic["terms"]]
    aliases = [(form, new_number[term]) for form, term in terms.aliases if term in new_number]

    return {
        "labels": [terms.labels[term] for term in kept_terms],
        "groups": "".join(str(terms.groups[term]) for term in kept_terms),
        "words": terms.word_count,
        "aliases": aliases[: detail.phrases],
        "listLength": detail.terms,
        "models": model_data,
        "vocabularies": _vocabularies(run, models, detail),
    }


def _terms_to_keep(terms: Terms, model_data: list[dict[str, Any]], detail: Detail) -> list[int]:
    """Lists, in order, all words, the commonest phrases, and every phrase that a topic lists."""
    kept = set(range(terms.word_count))
    phrase_counts = terms.counts[terms.word_count :]
    commonest_phrases = (
        terms.word_count + np.argsort(-phrase_counts, kind="stable")[: detail.phrases]
    )
    kept.update(commonest_phrases.tolist())
    for model in model_data:
        for topic in model["topics"]:
            kept.update(term for term, _, _ in topic["terms"])
    return sorted(kept)


def _model_data(run: RunFolder, model: ModelTopics, detail: Detail) -> dict[str, Any]:
    """Builds one item of `models`. Its terms still have the numbers of `Terms`."""
    topics = model.topics
    statuses = dict(run.read("topic_lineage", model.name, ["topic_id", "status"]).iter_rows())
    any_topic_kept = "kept" in statuses.values()

    trends = run.read("topic_trends", model.name)
    trends = _with_merges(trends, topics, ["period"], ["prevalence", "low", "high"])
    periods = trends.unique("period", maintain_order=True).tail(detail.periods)
    trends = trends.join(periods, on="period", how="semi", nulls_equal=True, maintain_order="left")

    topic_data = []
    for index, topic in enumerate(topics.iter_rows(named=True)):
        topic_id = topic["topic_id"]
        trend = trends.filter(topic_id=topic_id)
        continuations = model.listing.continuations(index) if model.name == "tpm" else []
        topic_data.append(
            {
                "id": topic_id,
                "label": topic["label"],
                "name": topic["name"],
                "style": topic["style"],
                "seeded": topic["seeded"],
                "merged": topic["merged"],
                "share": round(topic["prevalence"], 5),
                "npmi": None if topic["npmi"] is None else round(topic["npmi"], 2),
                "new": any_topic_kept and statuses[topic_id] == "new",
                "place": model.places[index].round(2).tolist(),
                "terms": model.listing.candidates(index, detail.terms),
                "continuations": continuations,
                "trend": trend.select(_as_percent("prevalence", "low", "high")).rows(),
                "rising": trend["rising"].arg_true().to_list(),
            }
        )

    topic_indexes = topics.select("topic_id").with_row_index("topic")
    effects = run.read("topic_effects", model.name)
    effects = _with_merges(effects, topics, ["field", "value"], ["effect", "low", "high"])
    effects = effects.join(topic_indexes, on="topic_id", maintain_order="left")
    values = effects.select("field", "value", "notes").unique(maintain_order=True)
    return {
        "name": model.name,
        "topics": topic_data,
        "homes": model.listing.homes(),
        "unit": periods["unit"].first(),
        "periods": periods.select(pl.col("period").cast(pl.String), "status", "notes").rows(),
        "values": values.rows(),
        "effects": _strongest_effects(effects, values, detail.effects),
    }


def _with_merges(
    rows: pl.DataFrame, topics: pl.DataFrame, keys: list[str], amounts: list[str]
) -> pl.DataFrame:
    """Adds to each topic's amounts those of the topics merged into it.

    Shares and effects add up exactly. The sum of the intervals is wider than the sum's own would
    be. Whether a topic rises, and an effect's q-value, stay those of the topic that was kept.
    """
    targets = {
        part: whole for whole, parts in topics["topic_id", "merged"].rows() for part in parts
    }
    if not targets:
        return rows
    whole = pl.col("topic_id").replace(targets)
    sums = [pl.col(name).sum().over(whole, *keys) for name in amounts]
    known = [pl.when(pl.col(name).is_not_null()) for name in amounts]
    return rows.with_columns(when.then(total) for when, total in zip(known, sums, strict=True))


def _strongest_effects(effects: pl.DataFrame, values: pl.DataFrame, count: int) -> list[Any]:
    """Keeps, for each topic and each value, the `count` strongest discoveries of either sign.

    An effect is the stronger, the further its interval stays from 0.
    """
    discoveries = (
        effects.filter(pl.col("q_value") <= _FALSE_DISCOVERY_RATE)
        .filter(pl.col("low") * pl.col("high") > 0)  # the effects of merged topics may cancel
        .join(values.with_row_index("value_index"), on=["field", "value"])
        .sort("value_index", "topic")
    )
    strength = pl.min_horizontal(pl.col("low", "high").abs())
    rank = strength.rank("ordinal", descending=True)
    sign = pl.col("effect") > 0
    is_strong_for_topic = rank.over("topic", sign) <= count
    is_strong_for_value = rank.over("value_index", sign) <= count
    strongest = discoveries.filter(is_strong_for_topic | is_strong_for_value)
    return strongest.select("topic", "value_index", _as_percent("effect", "low", "high")).rows()


def _vocabularies(run: RunFolder, models: list[ModelTopics], detail: Detail) -> list[Any]:
    """Lists the words that each metadata value makes likelier, in the first model that has any."""
    terms = run.scan("metadata_terms").filter(pl.col("rank") <= 2 * detail.terms).collect()
    for model in models:
        model_terms = terms.filter(model=model.name)
        if not model_terms.is_empty():
            by_value = model_terms.group_by("field", "value", "model", maintain_order=True)
            return by_value.agg("term").rows()
    return []


def _as_percent(*columns: str) -> pl.Expr:
    """Turns proportions into percentages with few digits, which keeps the page small."""
    return (pl.col(columns) * 100).round_sig_figs(3).round(3)
