"""Lists what is scanned, and the notes with it. An *event* is a concept, topic or watched term."""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.notes import Ids
from clintopics.schemas.settings import BUILT_IN_STOP_LISTS
from clintopics.tasks.context import RunContext
from clintopics.tasks.counting.population import Population, incidence
from clintopics.tasks.term_search import (
    CLINICAL_GROUPS,
    TermSearch,
    broader_names,
    present_mentions,
)
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.topic_choices import chosen_topics
from clintopics.tasks.topic_notes import notes_of_topics


class Event(NamedTuple):
    """One thing that a note can have."""

    kind: Literal["concept", "topic", "watched"]
    key: str  # by which later nights know it
    name: str


class Events:
    """The events of a run.

    Attributes:
        all: The events, which are known by their place in this list.
        has: Whether each note has each event, as [notes, events].
        phrases: `note, event, phrase` of the mentions whose phrase passes the privacy threshold.
        concepts_of_watched: For each watched term, the concepts that it counts whole.
        uncounted: The watched terms that are not read as a medical phrase.
    """

    def __init__(self, context: RunContext, population: Population) -> None:
        self.all: list[Event] = []
        self.concepts_of_watched: dict[int, set[int]] = {}
        self.uncounted: list[str] = []
        self._population = population
        mentions = _mentions(context, population)
        of_concepts = self._add_concepts(mentions)
        found = pl.concat(
            [
                of_concepts,
                *self._add_watched_terms(context, mentions, of_concepts),
                self._add_topics(context, mentions),
            ],
            how="diagonal_relaxed",
        )
        shape = (len(population), len(self.all))
        self.has = incidence(found["note"].to_numpy(), found["event"].to_numpy(), shape)
        self._by_event = sparse.csc_array(self.has)

        common = mentions.group_by("phrase").agg(pl.col("patient").n_unique())
        common = common.filter(pl.col("patient") >= population.min_patients)
        self.phrases = found.join(common, on="phrase", how="semi")

    def notes_of(self, event: int) -> Ids:
        """Returns the notes that have an event, in order."""
        starts = self._by_event.indptr
        return np.asarray(self._by_event.indices[starts[event] : starts[event + 1]])

    def _add_concepts(self, mentions: pl.DataFrame) -> pl.DataFrame:
        """Adds the concepts of enough patients, each under its standard name."""
        least = self._population.min_patients
        scanned = _with_broader_concepts(mentions.filter(pl.col("group").is_in(CLINICAL_GROUPS)))
        patients = pl.col("patient").n_unique()
        common = scanned.group_by("concept").agg(patients).filter(pl.col("patient") >= least)
        names = (
            scanned.join(common, on="concept", how="semi")
            .group_by("concept", "name", "is_standard")
            .agg(patients)
            .filter(pl.col("is_standard") | (pl.col("patient") >= least))
            .sort("concept", "is_standard", "patient", "name")
            .unique("concept", keep="last", maintain_order=True)
            .select("concept", "name")
        )
        numbered = names.with_row_index("event", len(self.all))
        self.all += [Event("concept", key, name) for key, name in names.iter_rows()]
        return scanned.join(numbered, on="concept").select("note", "event", "phrase")

    def _add_watched_terms(
        self, context: RunContext, mentions: pl.DataFrame, of_concepts: pl.DataFrame
    ) -> list[pl.DataFrame]:
        terms = context.settings.signals.watch
        if not terms:
            return []
        search = TermSearch(context.run, context.settings.phrases)
        found = []
        for term in terms:
            phrases = search.phrases_of(term)
            if phrases is None:
                self.uncounted.append(term)
                continue
            event = len(self.all)
            is_own = pl.col("phrase").is_in(phrases)
            found.append(mentions.filter(is_own).select("note", "phrase", event=event))
            self.all.append(Event("watched", f"watched {term.casefold()}", term))
            concepts = of_concepts.group_by("event").agg(is_own=is_own.all())
            self.concepts_of_watched[event] = set(concepts.filter("is_own")["event"])
        return found

    def _add_topics(self, context: RunContext, mentions: pl.DataFrame) -> pl.DataFrame:
        """Adds the first topic model's topics, but for those that are hidden or of mere style.

        A topic whose label starts with a drug or a procedure is left out, as those concepts are.
        """
        run = context.run
        summaries = run.draft_manifest().models
        with_topics = [name for name in context.settings.models if summaries[name].topic_ids]
        if not with_topics or self._population.last_day is None:
            return pl.DataFrame()
        model = with_topics[0]
        topics = chosen_topics(run, model, context.workspace.state())
        others = mentions.filter(~pl.col("group").is_in(CLINICAL_GROUPS))["phrase"].unique()
        first_term = pl.col("label").str.split(", ").list.first()
        is_scanned = pl.col("seeded") | ~(pl.col("style") | first_term.is_in(others.implode()))
        topics = topics.filter(~pl.col("hidden"), is_scanned)
        numbered = topics.select("topic_id").with_row_index("event", len(self.all))
        for topic_id, title in topics.select("topic_id", pl.coalesce("name", "label")).iter_rows():
            name = f"topic {topic_id} ({title})"
            self.all.append(Event("topic", f"topic {model} {topic_id}", name))
        notes = self._population.note_ids.to_frame().with_row_index("note")
        members = notes_of_topics(run, model).join(numbered, on="topic_id")
        return members.join(notes, on="note_id").select("note", "event")


def _mentions(context: RunContext, population: Population) -> pl.DataFrame:
    """Returns the present mentions, each with its note, its patient and a name for its concept.

    The phrase of a mention that is nothing but its concept is the concept's standard name. Any
    other mention offers the concept as it is written.
    """
    notes = pl.LazyFrame({"note_id": population.note_ids, "patient": population.patients})
    length = pl.col("concept_end") - pl.col("concept_start")
    written = pl.col("text").str.slice(pl.col("concept_start") - pl.col("start"), length)
    is_standard = (length == pl.col("end") - pl.col("start")) | pl.col("concept_id").is_null()
    name = pl.when(is_standard).then("phrase").otherwise(written.str.to_lowercase())
    return (
        present_mentions(context.run)
        .filter(~pl.col("text").is_in(_stop_listed_texts(context)))
        .join(notes.with_row_index("note"), on="note_id")
        .select("note", "patient", "concept", "phrase", "group", name=name, is_standard=is_standard)
        .collect(engine="streaming")
    )


def _with_broader_concepts(mentions: pl.DataFrame) -> pl.DataFrame:
    """Counts a mention of a disorder for each broader disorder whose name ends its own, too.

    Otherwise the first few cases of one disease would be divided among "viral meningitis" and
    "aseptic meningitis", or "pericarditis" and "myopericarditis", and none would have enough.
    """
    disorders = mentions.filter("is_standard", group="disorder")
    names = disorders.select("name", "concept").unique().sort("name", "concept")
    concepts = dict(names.iter_rows())
    pairs = [
        (concept, concepts[ending], ending)
        for name, concept in names.iter_rows()
        for ending in broader_names(name)
        if ending in concepts
    ]
    schema = dict.fromkeys(["concept", "broader", "broader_name"], pl.String)
    narrower = mentions.join(pl.DataFrame(pairs, schema, orient="row").unique(), on="concept")
    broader = narrower.with_columns(concept="broader", name="broader_name", is_standard=True)
    return pl.concat([mentions, broader.select(mentions.columns)])


def _stop_listed_texts(context: RunContext) -> list[str]:
    """Returns the mentions' texts that have no word but those of the user's own stop lists."""
    clean = context.settings.clean
    own_lists = [name for name in clean.stopwords if name not in BUILT_IN_STOP_LISTS]
    if not own_lists:
        return []
    finder = WordFinder(clean.model_copy(update={"stopwords": own_lists}))
    texts = context.run.scan("mentions").select("text").unique().collect()["text"]
    return [text for text in texts if all(word.stop for word in finder.find(text))]
