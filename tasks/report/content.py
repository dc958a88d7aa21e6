"""Builds the data that is embedded in the report, and that the scripts in data/ draw.

To keep the page small, things refer to each other by their index in a list. Below, `term` is an
index into `labels`, `topic` one into a model's `topics`, `value` one into its `values`, and
`period` one into its `periods`. Shares, trends and effects are in percent, rounded as shown.

    labels        how each term is shown: first the words, and then the phrases
    words         how many of the terms are words
    groups        a string with a digit for each term, which is its index into GROUPS
    aliases       [written form, term], for the search
    listLength    how many terms each of a topic's lists shows
    minPatients   under which no count is given
    numeric       the names of the numeric fields
    vocabularies  [field, value's name, model's name, [[word, its notes with the value], ...]]
    values        [field, value's name], for `associations`
    associations  by term, [how many there are, [value, patients, expected], ...]
    periods       by unit, each period's [first day, patients or null], for `trends`
    trends        by term, [unit, period, patients, period, patients, ...]
    abridged      whether anything is left out to keep the page small
    curves        each model's [step, validation perplexity]; stage.py adds these
    models        for each model with topics:
      name
      homes       for each term, [topic, percentage, topic, percentage, ...]
      unit        of the periods, such as "month"
      periods     [first day, status, notes]
      values      [field, value's name, notes, how many effects it has]
      effects     [topic, value, effect, low, high]
      topics      for each topic, in the order of the list:
        id, label, npmi   as in the table `topics`
        name              the one that a user gave it, or null
        style             whether it is of mere reporting style
        seeded            whether it is one of `tpm.seeds`
        merged            the ids of the topics that a user merged into it
        share             its prevalence
        new               whether it is new while other topics were kept from the previous run
        place             [x, y] on the map
        terms             [term, uses in this topic, uses in all topics]
        continuations     [beginning, [[ending, uses], ...]]
        trend             for each period, [prevalence, low, high]
        effects           how many it has
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clintopics.models.notes import Reals
from clintopics.tasks.report.groups import GROUPS
from clintopics.tasks.report.term_facts import TermFacts
from clintopics.tasks.report.terms import Listing, Terms
from clintopics.tasks.workspace.run_folder import RunFolder

_FALSE_DISCOVERY_RATE = 0.05  # data/metadata.js states it to the reader


@dataclass(frozen=True)
class Detail:
    """The most that the report holds of each thing. Every word can always be searched for."""

    models: int
    phrases: int  # that can be searched for, and as many written forms
    terms: int  # in each list
    effects: int  # of either sign, for each topic and for each value; and associations of a term
    described: int  # terms that have a trend and associations, the medical and common first
    periods: int  # the latest are kept


@dataclass(frozen=True)
class ModelTopics:
    """What the report needs of one model's topics, beyond the run's tables."""

    name: str  # the model's
    topics: pl.DataFrame  # as `as_shown` gives them
    listing: Listing
    places: Reals  # [topics, 2], on the map


def page_data(
    run: RunFolder, terms: Terms, facts: TermFacts, models: list[ModelTopics], detail: Detail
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
        **_term_facts(facts, _terms_to_describe(terms, kept_terms, detail), detail),
    }


def _terms_to_describe(terms: Terms, kept_terms: list[int], detail: Detail) -> pl.DataFrame:
    """Returns `term`, and its `number` in the page, of those that get a trend and associations."""
    kept = pl.DataFrame({"term": kept_terms}, {"term": pl.Int64}).with_row_index("number")
    is_other = np.array(terms.groups)[kept_terms] == GROUPS.index("other")
    medical_and_common_first = np.lexsort([-terms.counts[kept_terms], is_other])
    return kept[pl.Series(medical_and_common_first[: detail.described])]


def _term_facts(facts: TermFacts, described: pl.DataFrame, detail: Detail) -> dict[str, Any]:
    """Builds the page's `associations`, `periods` and `trends`."""
    found = facts.associations.join(described, on="term", maintain_order="left")
    found = found.select("number", "value", "patients", pl.col("expected").round(1))
    associations: dict[int, list[Any]] = {}
    for number, *association in found.iter_rows():
        own = associations.setdefault(number, [0])
        own[0] += 1
        if own[0] <= detail.effects:
            own.append(association)

    periods = {unit: own.tail(detail.periods) for unit, own in facts.periods.items()}
    trends: dict[int, list[Any]] = {}
    for unit, calendar in periods.items():
        places = calendar.select("period").with_row_index("place")
        counts = facts.trends.filter(unit=unit).join(described, on="term").join(places, on="period")
        for number, *count in counts.sort("number", "place")["number", "place", "patients"].rows():
            trends.setdefault(number, [unit]).extend(count)
    return {
        "associations": associations,
        "periods": {unit: own.cast({"period": pl.String}).rows() for unit, own in periods.items()},
        "trends": trends,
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

    topic_indexes = topics.select("topic_id").with_row_index("topic")
    effects = run.read("topic_effects", model.name)
    effects = _with_merges(effects, topics, ["field", "value"], ["effect", "low", "high"])
    effects = effects.join(topic_indexes, on="topic_id", maintain_order="left")
    values = effects.select("field", "value", "notes").unique(maintain_order=True)
    discoveries = _discoveries(effects, values)
    effects_of_topics = np.bincount(discoveries["topic"], minlength=len(topics)).tolist()
    effects_of_values = np.bincount(discoveries["value_index"], minlength=len(values))
    shares = topics.select(_as_percent("prevalence")).to_series()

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
                "share": shares[index],
                "npmi": None if topic["npmi"] is None else round(topic["npmi"], 2),
                "new": any_topic_kept and statuses[topic_id] == "new",
                "place": model.places[index].round(2).tolist(),
                "terms": model.listing.candidates(index, detail.terms),
                "continuations": continuations,
                "trend": trend.select(_as_percent("prevalence", "low", "high")).rows(),
                "effects": effects_of_topics[index],
            }
        )

    return {
        "name": model.name,
        "topics": topic_data,
        "homes": model.listing.homes(),
        "unit": periods["unit"].first(),
        "periods": periods.select(pl.col("period").cast(pl.String), "status", "notes").rows(),
        "values": values.with_columns(effects=effects_of_values).rows(),
        "effects": _strongest_effects(discoveries, detail.effects),
    }


def _with_merges(
    rows: pl.DataFrame, topics: pl.DataFrame, keys: list[str], amounts: list[str]
) -> pl.DataFrame:
    """Adds to each topic's amounts those of the topics merged into it.

    Shares and effects add up exactly. The sum of the intervals is wider than the sum's own would
    be. An effect's q-value stays that of the topic that was kept.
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


def _discoveries(effects: pl.DataFrame, values: pl.DataFrame) -> pl.DataFrame:
    """Keeps the effects that stand out from chance, each with its value's index."""
    return (
        effects.filter(pl.col("q_value") <= _FALSE_DISCOVERY_RATE)
        .filter(pl.col("low") * pl.col("high") > 0)  # the effects of merged topics may cancel
        .join(values.with_row_index("value_index"), on=["field", "value"])
        .sort("value_index", "topic")
    )


def _strongest_effects(discoveries: pl.DataFrame, count: int) -> list[Any]:
    """Keeps, for each topic and each value, the `count` strongest discoveries of either sign.

    An effect is the stronger, the further its interval stays from 0.
    """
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
    if "notes" not in terms:  # the first release did not count them
        terms = terms.with_columns(notes=None)
    for model in models:
        model_terms = terms.filter(model=model.name)
        if not model_terms.is_empty():
            by_value = model_terms.group_by("field", "value", "model", maintain_order=True)
            rows = by_value.agg("term", "notes").rows()
            return [(*key, list(zip(words, notes, strict=True))) for *key, words, notes in rows]
    return []


def _as_percent(*columns: str) -> pl.Expr:
    """Turns proportions into percentages, with the digits that data/elements.js shows."""
    percent = pl.col(columns) * 100
    return pl.when(percent.abs() < 1).then(percent.round(2)).otherwise(percent.round(1))
