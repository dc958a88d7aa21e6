"""Chooses the notes behind a topic, a term or a signal, for `clintopics notes` and `Run.find`."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from clintopics.schemas.errors import SettingsError, did_you_mean
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.term_search import TermSearch, key_of, present_mentions, search_key
from clintopics.tasks.topic_choices import read_topics
from clintopics.tasks.topic_notes import notes_of_topics
from clintopics.tasks.workspace.preprocessing import load_preprocessing
from clintopics.tasks.workspace.run_folder import RunFolder


class NoteFinder:
    """Starts with all of a run's notes. Each method keeps those that meet one more condition."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._notes = run.scan("notes")
        self._order = ["date"]

    def notes(self) -> pl.DataFrame:
        """Returns the notes that are left: the most typical of a topic first, or the latest."""
        by_id = self._notes.sort("note_id")
        ordered = by_id.sort(self._order, descending=True, nulls_last=True, maintain_order=True)
        return ordered.collect(engine="streaming")

    def of_topic(self, model: str, topic: int) -> None:
        """Keeps the notes of a topic and of those merged into it, and adds their `weight`."""
        parts = read_topics(self._run, model).filter(merged_into=topic)["topic_id"]
        own = notes_of_topics(self._run, model).filter(pl.col("topic_id").is_in([topic, *parts]))
        weights = own.group_by("note_id").agg(pl.sum("weight"))
        self._notes = self._notes.join(weights.lazy(), on="note_id")
        self._order = ["weight"]

    def with_term(self, term: str) -> None:
        """Keeps the notes whose patient has the term, or that say it, if it is not medical."""
        if not key_of(term).strip():
            raise SettingsError("A term needs a letter or a digit.")
        phrases = TermSearch(self._run, load_preprocessing(self._run).phrases).phrases_of(term)
        if phrases is not None:
            self._keep(present_mentions(self._run).filter(pl.col("phrase").is_in(phrases)))
        else:
            has_term = search_key(pl.col("text")).str.contains(key_of(term), literal=True)
            self._notes = self._notes.filter(has_term)

    def of_signal(self, rank: int) -> None:
        """Keeps the notes that a row of `signals` counts."""
        run = self._run
        count = run.scan("signals").select(pl.len()).collect().item() if run.has("signals") else 0
        if not 1 <= rank <= count:
            known = f"Its ranks are 1 to {count}." if count else "It has none."
            raise SettingsError(f"The run {run.run_id} has no signal {rank}. {known}")
        self._keep(run.signal_notes().filter(rank=rank))

    def with_value(self, field: str, value: object) -> None:
        """Keeps the notes that have a metadata value, whatever its case."""
        kinds = self._run.manifest().metadata
        field = _known_field(field, [name for name, kind in kinds.items() if kind != "vector"])
        column = pl.selectors.by_name(METADATA_PREFIX + field).as_expr()
        wanted = str(value).strip().lower()
        if kinds[field] == "numeric":
            has_value = column == _number(field, wanted)
        elif kinds[field] == "multi-label":
            has_value = column.list.eval(pl.element().str.to_lowercase() == wanted).list.any()
        else:
            has_value = column.str.to_lowercase() == wanted
        self._notes = self._notes.filter(has_value)

    def between(self, since: date | str | None, until: date | str | None) -> None:
        """Keeps the notes of those days and the days between. Either end may be open."""
        first, last = _day(since or date.min), _day(until or date.max)
        if first > last:
            raise SettingsError(f"No day is since {first} and until {last}. Swap the two.")
        self._notes = self._notes.filter(pl.col("date").is_between(first, last))

    def _keep(self, rows: pl.LazyFrame) -> None:
        self._notes = self._notes.join(rows.select("note_id"), on="note_id", how="semi")


def _known_field(field: str, fields: Sequence[str]) -> str:
    """Returns the field's name as the run spells it."""
    if field in fields:
        return field
    for known in fields:
        if field.strip().casefold() in (known.casefold(), METADATA_PREFIX + known.casefold()):
            return known
    listed = f"It has: {', '.join(fields)}." if fields else "It has no metadata to choose by."
    raise SettingsError(f"The run has no field {field!r}.{did_you_mean(field, fields)} {listed}")


def _number(field: str, value: str) -> float:
    try:
        return float(value)
    except ValueError:
        raise SettingsError(f"The field {field} takes a number, as in {field}=70.") from None


def _day(day: date | str) -> date:
    if isinstance(day, date):
        return date(day.year, day.month, day.day)  # it may be a datetime
    try:
        return date.fromisoformat(day.strip())
    except ValueError:
        raise SettingsError(f"{day!r} is no date. Write it as in 2025-01-31.") from None
