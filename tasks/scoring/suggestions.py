"""What a run's language model expects after some text, given metadata."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clintopics.models.interface import LanguageModel
from clintopics.models.notes import Notes, Reals
from clintopics.schemas.errors import SettingsError, suggest
from clintopics.schemas.metadata import FieldEncoding, MetadataEncoding
from clintopics.schemas.settings import InputSettings, Settings
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.execution.runtime import load_model
from clintopics.tasks.scoring.batch import prepare
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus
from clintopics.tasks.workspace.run_folder import RunFolder

_LEVELS_SHOWN = 12


@dataclass(frozen=True)
class Prompt:
    name: str
    model: LanguageModel
    note: Notes
    labels: list[str]  # of the vocabulary

    @property
    def words(self) -> list[str]:
        """The text as the model reads it."""
        return [self.labels[word] for word in self.note.words]

    def next_words(self, count: int) -> list[tuple[str, float]]:
        chances = self.model.next_words(self.note)[:-1]
        likeliest = (word for word in np.argsort(-chances, kind="stable") if word != UNKNOWN_ID)
        return [
            (self.labels[w], float(chances[w]))
            for w, _ in zip(likeliest, range(count), strict=False)
        ]

    def continuation(self, most: int, *, temperature: float, seed: int | None) -> list[str]:
        """It ends where the model ends the note."""
        if not temperature > 0:
            raise SettingsError(f"The temperature must be above 0, not {temperature}.")
        generator, words = np.random.default_rng(seed), self.note.words.tolist()
        for _ in range(most):
            note = Notes.from_phrases([[(w,) for w in words]], vocabulary_size=len(self.labels))
            chances = self.model.next_words(replace(note, metadata=self.note.metadata))
            word = int(generator.choice(len(chances), p=_tempered(chances, temperature)))
            if word == len(self.labels):
                break
            words.append(word)
        return [self.labels[word] for word in words[len(self.note.words) :]]


def read_prompt(
    run: RunFolder,
    settings: Settings,
    scratch: Path,
    text: str,
    metadata: Mapping[str, Any],
    name: str | None,
) -> Prompt:
    values = _columns(MetadataEncoding.load(run.models), metadata)
    name, model = language_model(run, settings, name)
    file = scratch / "prompt.parquet"
    pl.DataFrame({"prompt": [f"{text} ."]}).write_parquet(file)  # the point keeps an empty one
    notes = InputSettings(paths=[str(file)], text="prompt")
    batch = prepare(run, settings.model_copy(update={"input": notes}), scratch)
    corpus = Corpus(batch)
    rows = corpus.part(batch.parts()[0])[0].with_columns(values)
    return Prompt(name, model, corpus.arrays(rows), corpus.vocabulary["label"].to_list())


def language_model(run: RunFolder, settings: Settings, name: str | None) -> tuple[str, Any]:
    """The one named, or else the run's first."""
    names = [
        n
        for n, f in run.manifest().models.items()
        if f.comparison_keys["test_perplexity"].startswith("causal/")
    ]
    if not names or name not in (None, *names):
        known = f"It has: {', '.join(names)}." if names else "Add metrnn to the setting models."
        raise SettingsError(f"The run has no language model{f' {name!r}' if name else ''}. {known}")
    return (name := name or names[0]), load_model(run, name, settings)


def _columns(encoding: MetadataEncoding, metadata: Mapping[str, Any]) -> list[pl.Series]:
    fields = {field.name: field for field in encoding.fields}
    for name in metadata.keys() - fields.keys():
        known = f"Its fields are: {', '.join(fields)}." if fields else "It has no metadata."
        raise SettingsError(f"The run has no field {name!r}.{suggest(name, fields)} {known}")
    return [pl.Series(METADATA_PREFIX + n, [_value(fields[n], v)]) for n, v in metadata.items()]


def _value(field: FieldEncoding, given: Any) -> Any:
    values = list(given) if isinstance(given, list | tuple) else [given]
    wanted = {"multi-label": len(values), "vector": len(field.centre)}.get(field.kind, 1)
    if len(values) != wanted or not values:
        raise SettingsError(f"{field.name} takes {wanted or 1} value(s), not {len(values)}.")
    if field.labelled:
        levels = {level.casefold(): level for level in field.levels} | {v: v for v in field.levels}
        found = [levels.get(str(v)) or levels.get(str(v).strip().casefold()) for v in values]
        if None in found:
            odd, some = str(values[found.index(None)]), ", ".join(field.levels[:_LEVELS_SHOWN])
            hint = suggest(odd, field.levels)
            raise SettingsError(f"The model knows no {field.name} {odd!r}.{hint} It knows {some}.")
        return found if field.kind == "multi-label" else found[0]
    numbers = pl.Series(list(map(str, values))).cast(pl.Float64, strict=False)
    if not numbers.is_finite().fill_null(value=False).all():
        raise SettingsError(f"{field.name} takes a number, not {given!r}.")
    return numbers.to_list() if field.kind == "vector" else numbers[0]


def _tempered(chances: Reals, temperature: float) -> Reals:
    """And without <unk>."""
    chances[UNKNOWN_ID] = 0
    weights = (chances / chances.max()) ** (1 / temperature)
    return np.asarray(weights / weights.sum())
