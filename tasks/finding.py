"""Chooses the notes behind a topic, a term or a signal, for `clintopics notes` and `Run.find`."""

from datetime import date

import polars as pl

from clintopics.schemas.errors import SettingsError, did_you_mean
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.term_search import TermSearch, key_of, present_mentions, search_key
from clintopics.tasks.topic_choices import read_topics
from clintopics.tasks.topic_notes import notes_of_topics
from clintopics.tasks.workspace.preprocessing import load_preprocessing
from clintopics.tasks.workspace.run_folder import PATIENT, RunFolder

_VALUES_IN_A_HINT = 10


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

    def is_empty(self) -> bool:
        """Returns whether no note is left."""
        return self._notes.select("note_id").head(1).collect().is_empty()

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
        field = _known_field(self._run, field)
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


def hint_for_value(run: RunFolder, field: str, value: str) -> str | None:
    """Says that no note has a metadata value, and offers others. Returns None if one has it.

    Only values that pass the privacy threshold are offered.
    """
    finder = NoteFinder(run)
    finder.with_value(field, value)
    if not finder.is_empty():
        return None
    field = _known_field(run, field)
    names = _common_values(run, field)
    hint = f"No note has that value of {field}."
    if names:
        hint += did_you_mean(value.strip().lower(), [name.lower() for name in names])
        hint += f" The commonest are: {', '.join(names[:_VALUES_IN_A_HINT])}."
    return hint


def _common_values(run: RunFolder, field: str) -> list[str]:
    """Lists a field's values that enough patients have, the commonest first. Numbers are none."""
    manifest = run.manifest()
    if manifest.metadata[field] == "numeric":
        return []
    column = pl.selectors.by_name(METADATA_PREFIX + field).alias("value")
    cells = run.scan("notes").select("note_id", column)
    if manifest.metadata[field] == "multi-label":
        cells = cells.explode("value")
    patients = run.note_index().select("note_id", patient=PATIENT)
    common = (
        cells.drop_nulls("value")
        .join(patients, on="note_id")
        .group_by("value")
        .agg(patients=pl.col("patient").n_unique())
        .filter(pl.col("patients") >= manifest.settings["corpus"]["min_patients"])
        .sort("patients", "value", descending=[True, False])
    )
    return common.collect()["value"].to_list()


def _known_field(run: RunFolder, field: str) -> str:
    """Returns the field's name as the run spells it."""
    fields = [name for name, kind in run.manifest().metadata.items() if kind != "vector"]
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
