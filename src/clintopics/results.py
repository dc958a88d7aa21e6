"""A finished run, as users read it."""

import html
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from clintopics.frames import Input, paths_of, reading_frame
from clintopics.schemas.errors import InputError, SettingsError, suggest
from clintopics.schemas.manifest import Manifest
from clintopics.schemas.tables import TABLES
from clintopics.scores import Scores
from clintopics.tasks.config.loading import flatten, load_settings
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.workspace.layout import Workspace, scratch_folder
from clintopics.tasks.workspace.run_folder import RunFolder

if TYPE_CHECKING:
    from clintopics.tasks.scoring.suggestions import Prompt


class Run:
    """Each table is an attribute that reads it as a Polars frame: `run.topics`, `run.notes`."""

    notes: pl.DataFrame
    rejected: pl.DataFrame
    mentions: pl.DataFrame
    boilerplate: pl.DataFrame
    corpus: pl.DataFrame
    vocabulary: pl.DataFrame
    phrases: pl.DataFrame
    topics: pl.DataFrame
    topic_lineage: pl.DataFrame
    topic_terms: pl.DataFrame
    note_topics: pl.DataFrame
    note_scores: pl.DataFrame
    metadata_terms: pl.DataFrame
    topic_effects: pl.DataFrame
    topic_trends: pl.DataFrame
    topic_examples: pl.DataFrame
    metrics: pl.DataFrame

    def __init__(self, path: Path, *, status: str | None = None) -> None:
        self._folder, self._status = RunFolder(path), status
        self._manifest = self._folder.manifest()

    @property
    def run_id(self) -> str:
        return self._manifest.run_id

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def status(self) -> str:
        """`promoted`, `held_back` or `partial`; from `run`, also `unchanged`."""
        return self._status or self._manifest.status

    @property
    def report(self) -> Path:
        """The file report.html."""
        return self._folder.report_file

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of manifest.json."""
        return self._manifest.model_dump(mode="json")

    @property
    def tables(self) -> list[str]:
        """The names of the tables that this run has."""
        return [name for name in TABLES if self._folder.has(name)]

    def scan(self, table: str) -> pl.LazyFrame:
        """A table as a lazy frame, for one too large to read whole."""
        if table not in self.tables:
            raise InputError(
                f"The run {self.run_id} has no table {table!r}.{suggest(table, self.tables)} "
                f"It has: {', '.join(self.tables)}."
            )
        return self._folder.scan(table)

    def examples(self, topic_id: int, *, model: str | None = None) -> pl.DataFrame:
        """The rows of `notes` that are most typical of a topic, with their `rank` and `weight`."""
        chosen = self.scan("topic_examples").filter(
            model=topic_model(self._manifest, model, topic_id), topic_id=topic_id
        )
        listed = chosen.select("rank", "weight", "note_id")
        return listed.join(self.scan("notes"), on="note_id").sort("rank").collect()

    def score(
        self, notes: "Input", *, audit: str | None = None, settings: Mapping[str, Any] | None = None
    ) -> Scores:
        """Applies the run's cleaning, lexicon, vocabulary and models to a frame or to files.

        `audit` names a categorical field whose recorded values to check. `settings` may say how to
        read the notes, as in `{"input.text": "body"}`.
        """
        from clintopics.tasks.scoring.batch import audit_of, score
        from clintopics.tasks.scoring.output import SCORE_TABLES

        paths = paths_of(notes)
        given = load_settings(None, flatten(settings or {}) | {"input.paths": list(paths or [])})
        with self._scratch() as folder:
            given = reading_frame(given, notes, folder) if paths is None else given
            batch = redact_errors("score", partial(score, self._folder, given, folder, audit))
            places = batch.scan("notes").select("note_id", "record").collect()
            tables = {name: batch.scan(name).collect() for name in SCORE_TABLES}
            audited = audit_of(batch)
        ids = {name: facts.topic_ids for name, facts in self._manifest.models.items()}
        return Scores(**tables, audit=audited, _records=places, _topic_ids=ids)

    def suggest(
        self,
        text: str = "",
        metadata: Mapping[str, Any] | None = None,
        *,
        count: int = 10,
        model: str | None = None,
    ) -> pl.DataFrame:
        """The likeliest next words, with their probabilities. A field not given is missing."""
        rows = self._prompt(text, metadata, model).next_words(count)
        return pl.DataFrame(rows, {"word": pl.String, "probability": pl.Float64}, orient="row")

    def sample(
        self,
        text: str = "",
        metadata: Mapping[str, Any] | None = None,
        *,
        words: int = 30,
        temperature: float = 1.0,
        seed: int | None = None,
        model: str | None = None,
    ) -> str:
        """Up to that many further words, drawn from the language model."""
        prompt = self._prompt(text, metadata, model)
        return " ".join(prompt.continuation(words, temperature=temperature, seed=seed))

    def _prompt(self, text: str, metadata: Mapping[str, Any] | None, model: str | None) -> "Prompt":
        from clintopics.tasks.scoring.suggestions import read_prompt

        with self._scratch() as folder:
            given = self._folder, load_settings(), folder, text, metadata or {}, model
            return redact_errors("suggest", partial(read_prompt, *given))

    def _scratch(self) -> AbstractContextManager[Path]:
        """Notes stay in the workspace, if the run lies in one that can be written to."""
        workspace = self.path.parent.parent
        inside = self.path.parent == Workspace(workspace).runs and os.access(workspace, os.W_OK)
        return scratch_folder(workspace if inside else None)

    if not TYPE_CHECKING:  # so that a type checker finds a misspelt table

        def __getattr__(self, table: str) -> pl.DataFrame:
            if table not in TABLES:
                raise AttributeError(f"A run has no attribute {table!r}.{suggest(table, TABLES)}")
            return self.scan(table).collect()

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        data = ", synthetic notes" if self._manifest.synthetic else ""
        return f"<Run {self.run_id}: {self.status}{data}, tables {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        """In a notebook: the metrics, and the commonest topics of the first model."""
        heading = f"<p><code>{html.escape(repr(self))}</code></p>"
        if not self._manifest.models:
            return heading
        scores = self.metrics.pivot("model", index="metric", values="value")
        topics = self.topics.filter(model=next(iter(self._manifest.models)))
        topics = topics.sort("prevalence", descending=True).drop("run_id").head(10)
        with pl.Config(fmt_str_lengths=80, float_precision=3, tbl_hide_dataframe_shape=True):
            return heading + scores._repr_html_() + topics._repr_html_()


def topic_model(manifest: Manifest, model: str | None, topic: int | None) -> str:
    """The one named, or else the first with topics. It must have that topic."""
    ids = {name: facts.topic_ids for name, facts in manifest.models.items() if facts.topic_ids}
    if not ids or model not in (None, *ids):
        known = f"It has: {', '.join(ids)}." if ids else "Add tpm to the setting models."
        raise SettingsError(f"The run has no topic model{f' {model!r}' if model else ''}. {known}")
    model = model or next(iter(ids))
    if topic is not None and topic not in ids[model]:
        listed = ", ".join(map(str, sorted(ids[model])))
        raise SettingsError(f"{model} has no topic {topic}. Its ids are {listed}.")
    return model
