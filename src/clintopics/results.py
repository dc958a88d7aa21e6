"""A finished run, as users read it."""

import html
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from clintopics.frames import Input, paths_or_frame, to_arrow
from clintopics.schemas.errors import InputError, SettingsError, did_you_mean
from clintopics.schemas.manifest import Manifest
from clintopics.schemas.tables import TABLES
from clintopics.scores import Scores, collect_scores
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.config.options import flatten
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.features import note_features, patient_features
from clintopics.tasks.finding import NoteFinder
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace

if TYPE_CHECKING:
    from clintopics.tasks.scoring.suggestions import Prompt


class Run:
    """A published run. Each table is an attribute that reads it as a Polars frame: `run.topics`."""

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
    topic_words: pl.DataFrame
    note_topics: pl.DataFrame
    note_scores: pl.DataFrame
    metadata_terms: pl.DataFrame
    topic_effects: pl.DataFrame
    topic_trends: pl.DataFrame
    topic_examples: pl.DataFrame
    signals: pl.DataFrame
    metrics: pl.DataFrame

    def __init__(self, path: Path, *, status: str | None = None) -> None:
        self._folder = RunFolder(path)
        self._status = status
        self._manifest = self._folder.manifest()

    @property
    def run_id(self) -> str:
        """The run's id, such as 20250131T020000Z-3fa9c1."""
        return self._manifest.run_id

    @property
    def path(self) -> Path:
        """The run's folder."""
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
        """Returns a table as a lazy frame, for one too large to read whole."""
        if table not in self.tables:
            raise InputError(
                f"The run {self.run_id} has no table {table!r}.{did_you_mean(table, self.tables)} "
                f"It has: {', '.join(self.tables)}."
            )
        return self._folder.scan(table)

    def examples(self, topic_id: int, *, model: str | None = None) -> pl.DataFrame:
        """Returns the rows of `notes` most typical of a topic, with their `rank` and `weight`."""
        model = topic_model(self._manifest, model, topic_id)
        chosen = self.scan("topic_examples").filter(model=model, topic_id=topic_id)
        listed = chosen.select("rank", "weight", "note_id")
        return listed.join(self.scan("notes"), on="note_id").sort("rank").collect()

    def find(
        self,
        *,
        topic: int | None = None,
        term: str | Sequence[str] | None = None,
        signal: int | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        model: str | None = None,
    ) -> pl.DataFrame:
        """Returns the rows of `notes` that meet all the conditions given, the latest first.

        Args:
            topic: The id of a topic that has a fifth of the note or more. The rows then have its
                `weight`, and the highest comes first.
            term: Something that the patient has, however the note writes it. Words that are no
                medical phrase are sought in the text. Of a list of terms, the note must have all.
            signal: The `rank` of a row of `signals`.
            metadata: A value for each field, or a list of labels that the note must all have.
            since: The first day.
            until: The last day.
            model: The topic's model, by default the first that has topics.
        """
        finder = NoteFinder(self._folder)
        if since or until:
            finder.between(since, until)
        for field, values in (metadata or {}).items():
            for value in values if isinstance(values, list | tuple | set) else [values]:
                finder.with_value(field, value)
        if signal is not None:
            finder.of_signal(signal)
        for one in [term] if isinstance(term, str) else term or []:
            finder.with_term(one)
        if topic is not None:
            finder.of_topic(topic_model(self._manifest, model, topic), topic)
        return finder.notes()

    def features(
        self, model: str | None = None, by: Literal["note", "patient"] = "note"
    ) -> pl.DataFrame:
        """Returns a row for each note or patient, with a column of shares for each topic.

        The columns are `note_id` or `patient_id`, and then `tpm_0`, `tpm_1` and so on, by topic
        id. A patient's row is the mean of their notes. A row without any known word has nulls.
        """
        if by not in ("note", "patient"):
            raise SettingsError(f'by takes "note" or "patient", not {by!r}.')
        model = topic_model(self._manifest, model, None)
        by_note = note_features(self._folder, model, self._manifest.models[model].topic_ids)
        return by_note if by == "note" else patient_features(self._folder, by_note)

    def score(
        self, notes: "Input", *, audit: str | None = None, settings: Mapping[str, Any] | None = None
    ) -> Scores:
        """Applies the run's cleaning, lexicon, vocabulary and models to a frame or to files.

        `audit` names a categorical field whose recorded values to check. `settings` may say how to
        read the notes, as in `{"input.text": "body"}`. The first call loads the models, and later
        calls reuse them.
        """
        paths, frame = paths_or_frame(notes)
        given = load_settings(None, flatten(settings or {}) | {"input.paths": list(paths)})
        workspace = self._writable_workspace()

        def work() -> Scores:
            from clintopics.tasks.bundle import load_bundle  # reading tables needs no models
            from clintopics.tasks.scoring.batch import Batch

            bundle = load_bundle(self._folder, given)
            table = None if frame is None else to_arrow(frame)
            batch = Batch(bundle, given, frame=table, audit=audit, scratch_workspace=workspace)
            return collect_scores(batch, self._manifest)

        return redact_errors("score", work, workspace)

    def suggest(
        self,
        text: str = "",
        metadata: Mapping[str, Any] | None = None,
        *,
        count: int = 10,
        model: str | None = None,
    ) -> pl.DataFrame:
        """Returns the likeliest next words with probabilities. A field not given is missing."""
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
        """Draws up to that many further words from the language model."""
        prompt = self._prompt(text, metadata, model)
        return " ".join(prompt.continuation(words, temperature=temperature, seed=seed))

    def _prompt(self, text: str, metadata: Mapping[str, Any] | None, model: str | None) -> "Prompt":
        def work() -> "Prompt":
            from clintopics.tasks.bundle import load_bundle
            from clintopics.tasks.scoring.suggestions import read_prompt

            bundle = load_bundle(self._folder, load_settings())
            return read_prompt(bundle, text, metadata or {}, model)

        return redact_errors("suggest", work, self._writable_workspace())

    def _writable_workspace(self) -> Path | None:
        """Returns the run's workspace, or None if it is read-only or the run lies in none."""
        workspace = Workspace(self.path.parent.parent)
        if self.path.parent == workspace.runs and workspace.is_writable():
            return workspace.path
        return None

    if not TYPE_CHECKING:  # so that a type checker finds a misspelt table

        def __getattr__(self, table: str) -> pl.DataFrame:
            if table not in TABLES:
                raise AttributeError(
                    f"A run has no attribute {table!r}.{did_you_mean(table, TABLES)}"
                )
            return self.scan(table).collect()

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        data = ", synthetic notes" if self._manifest.synthetic else ""
        return f"<Run {self.run_id}: {self.status}{data}, tables {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        """Shows a notebook the metrics, and the commonest topics of the first model."""
        heading = f"<p><code>{html.escape(repr(self))}</code></p>"
        if not self._manifest.models:
            return heading
        scores = self.metrics.pivot("model", index="metric", values="value")
        topics = self.topics.filter(model=next(iter(self._manifest.models)))
        topics = topics.sort("prevalence", descending=True).drop("run_id").head(10)
        with pl.Config(fmt_str_lengths=80, float_precision=3, tbl_hide_dataframe_shape=True):
            return heading + scores._repr_html_() + topics._repr_html_()


def topic_model(manifest: Manifest, model: str | None, topic: int | None) -> str:
    """Returns the model named, or else the first with topics, and checks that it has `topic`."""
    ids = {name: one.topic_ids for name, one in manifest.models.items() if one.topic_ids}
    if not ids or model not in (None, *ids):
        wanted = f" {model!r}" if model else ""
        known = f"It has: {', '.join(ids)}." if ids else "Add tpm to the setting models."
        raise SettingsError(f"The run has no topic model{wanted}. {known}")
    model = model or next(iter(ids))
    if topic is not None and topic not in ids[model]:
        listed = ", ".join(map(str, sorted(ids[model])))
        raise SettingsError(f"{model} has no topic {topic}. Its ids are {listed}.")
    return model
