"""Tells which words a run's language model expects after some text, given metadata."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from clintopics.models.interface import LanguageModel
from clintopics.models.notes import Notes, Reals
from clintopics.schemas.errors import SettingsError, did_you_mean
from clintopics.schemas.metadata import FieldEncoding, MetadataEncoding
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.bundle import Bundle
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, level_numbers

_LEVELS_SHOWN = 12
_PROMPT_COLUMNS = {"note_id": pl.String, "patient_id": pl.String, "text": pl.String}


@dataclass(frozen=True)
class Prompt:
    """The start of a note, as a language model has read it."""

    model_name: str
    model: LanguageModel
    note: Notes
    labels: list[str]  # of the vocabulary

    @property
    def words(self) -> list[str]:
        """The text as the model reads it."""
        return [self.labels[word] for word in self.note.words]

    def next_words(self, count: int) -> list[tuple[str, float]]:
        """Returns the likeliest next words with their probabilities. <unk> is never one."""
        probabilities = self.model.next_words(self.note)[:-1]  # the last is the note's end
        ranked = np.argsort(-probabilities, kind="stable")
        best = ranked[ranked != UNKNOWN_ID][: max(count, 0)]
        return [(self.labels[word], float(probabilities[word])) for word in best]

    def continuation(self, most: int, *, temperature: float, seed: int | None) -> list[str]:
        """Draws up to `most` further words. It stops where the model ends the note."""
        if not 0 < temperature < np.inf:
            raise SettingsError(f"The temperature must be above 0 and finite, not {temperature}.")
        generator = np.random.default_rng(seed)
        end_of_note = len(self.labels)
        drawn: list[int] = []
        while len(drawn) < most:
            phrases = [(word,) for word in [*self.note.words.tolist(), *drawn]]
            note = Notes.from_phrases([phrases], vocabulary_size=len(self.labels))
            probabilities = self.model.next_words(replace(note, metadata=self.note.metadata))
            word = generator.choice(len(probabilities), p=_temper(probabilities, temperature))
            if word == end_of_note:
                break
            drawn.append(int(word))
        return [self.labels[word] for word in drawn]


def read_prompt(
    bundle: Bundle, text: str, metadata: Mapping[str, Any], model_name: str | None
) -> Prompt:
    """Reads the text with the language model named, or else the run's first."""
    metadata_columns = _metadata_columns(bundle.corpus.encoding, metadata)
    model_name = _choose_language_model(bundle, model_name)
    model = bundle.model(model_name)
    assert isinstance(model, LanguageModel)
    note = pl.DataFrame([{"note_id": "prompt", "text": text}], _PROMPT_COLUMNS)
    rows = bundle.transform(note).rows.with_columns(metadata_columns)
    labels = bundle.corpus.vocabulary["label"].to_list()
    return Prompt(model_name, model, bundle.corpus.arrays(rows), labels)


def _choose_language_model(bundle: Bundle, name: str | None) -> str:
    names = [
        model
        for model, summary in bundle.manifest.models.items()
        if summary.comparison_keys["test_perplexity"].startswith("causal/")
    ]
    if name in names or (names and name is None):
        return name or names[0]
    wanted = f" {name!r}" if name else ""
    known = f"It has: {', '.join(names)}." if names else "Add metrnn to the setting models."
    raise SettingsError(f"The run has no language model{wanted}. {known}")


def _metadata_columns(encoding: MetadataEncoding, metadata: Mapping[str, Any]) -> list[pl.Series]:
    """Returns each given value as a column of one row, or refuses it."""
    fields = {field.name: field for field in encoding.fields}
    columns = []
    for name, given in metadata.items():
        if name not in fields:
            known = f"Its fields are: {', '.join(fields)}." if fields else "It has no metadata."
            raise SettingsError(
                f"The run has no field {name!r}.{did_you_mean(name, fields)} {known}"
            )
        columns.append(pl.Series(METADATA_PREFIX + name, [_field_value(fields[name], given)]))
    return columns


def _field_value(field: FieldEncoding, given: Any) -> Any:
    values = list(given) if isinstance(given, list | tuple) else [given]
    wanted = {"multi-label": len(values), "vector": len(field.centre)}.get(field.kind, 1)
    if len(values) != wanted or not values:
        raise SettingsError(f"{field.name} takes {wanted or 1} value(s), not {len(values)}.")
    parsed = _known_labels(field, values) if field.labelled else _numbers(field, values, given)
    return parsed if field.kind in ("multi-label", "vector") else parsed[0]


def _known_labels(field: FieldEncoding, values: list[Any]) -> list[Any]:
    labels = [str(value).strip() for value in values]
    for label, number in zip(labels, level_numbers(field, labels), strict=True):
        if number == len(field.levels):
            raise SettingsError(
                f"The model knows no {field.name} {label!r}.{did_you_mean(label, field.levels)} "
                f"It knows {', '.join(field.levels[:_LEVELS_SHOWN])}."
            )
    return labels


def _numbers(field: FieldEncoding, values: list[Any], given: Any) -> list[Any]:
    numbers = pl.Series([str(value) for value in values]).cast(pl.Float64, strict=False)
    if not numbers.is_finite().fill_null(value=False).all():
        raise SettingsError(f"{field.name} takes a number, not {given!r}.")
    return numbers.to_list()


def _temper(probabilities: Reals, temperature: float) -> Reals:
    """Returns the probabilities without <unk>, sharpened by a temperature below 1."""
    probabilities[UNKNOWN_ID] = 0
    weights = (probabilities / probabilities.max()) ** (1 / temperature)
    return np.asarray(weights / weights.sum())
