"""A trained run, loaded once and ready to be applied to new notes, like spaCy's `nlp`.

    bundle = load_bundle(run, settings)
    transformed = bundle.transform(notes)
    scores = bundle.score(transformed)

`transform` does to new notes what the text stages did to the training notes, by the same functions.
It fits nothing: the stop lists, lexicons, templates, vocabulary and metadata levels are the run's.
"""

import threading
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from clintopics.models.interface import Model, Runtime
from clintopics.models.notes import Ints
from clintopics.schemas.errors import DamagedError, InputError
from clintopics.schemas.settings import Settings
from clintopics.tasks.corpus import boilerplate
from clintopics.tasks.corpus.splits import number_patients
from clintopics.tasks.corpus.terms import find_terms
from clintopics.tasks.corpus.vocabulary import TermCutter, corpus_columns
from clintopics.tasks.evaluate.notes import NoteScores, score_notes
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.runtime import load_model, runtime_beside_flow
from clintopics.tasks.phrases.resources import BUILT_IN, resource_versions
from clintopics.tasks.phrases.stage import load_extractor, tag_notes, with_note_ids
from clintopics.tasks.text.placeholders import Placeholders
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.checksums import damaged_files, describe_damage
from clintopics.tasks.workspace.digests import text_digest
from clintopics.tasks.workspace.preprocessing import load_preprocessing
from clintopics.tasks.workspace.run_folder import RESTORE_OR_REPLACE, RunFolder

if TYPE_CHECKING:
    from clintopics.tasks.phrases.extractor import Extractor

_BUNDLES_KEPT = 4
_NO_COPIES: Ints = np.zeros(0, np.int64)


class Transformed(NamedTuple):
    """New notes, as the run's models read them."""

    rows: pl.DataFrame  # the notes' columns but for `text`, with `words` and `phrase_lengths`
    mentions: pl.DataFrame  # the rows of `mentions`


class Bundle:
    """All that one run has fitted. The spaCy pipeline and each model are loaded on first use.

    Attributes:
        run: The run's folder.
        manifest: Its manifest.
        preprocessing: Its settings of the text stages.
        corpus: Its vocabulary and metadata encoding.
    """

    def __init__(self, run: RunFolder, runtime: Runtime) -> None:
        self.run = run
        self.manifest = run.manifest()
        self.preprocessing = load_preprocessing(run)
        self.corpus = Corpus(run)
        self._runtime = runtime
        self._placeholders = Placeholders(self.preprocessing.clean.placeholders)
        self._word_finder = WordFinder(self.preprocessing.clean)
        self._templates = np.load(run.models / boilerplate.TEMPLATES_FILE)
        self._cutter = TermCutter.load(run.models)
        self._models: dict[str, Model] = {}
        self._lock = threading.RLock()  # a server's threads share the bundle, and spaCy is not safe

    def __reduce__(self) -> tuple[Any, ...]:
        """Travels to a worker process as its path, and is loaded there once, for one CPU thread."""
        return _cached_bundle, (self.run, self.manifest.run_id, self._runtime.seed, 1, "cpu")

    def transform(self, notes: pl.DataFrame, copies: Ints | None = None) -> Transformed:
        """Cleans the notes, finds their phrases, and cuts them down to the run's vocabulary.

        Args:
            notes: Rows of the table `notes`: at least `note_id, patient_id, date, text`.
            copies: Where copied text starts among the notes' words. By default it is looked for
                among these notes alone.
        """
        with self._lock:
            blanked = [self._placeholders.blank(text) for text in notes["text"]]
            words = self._word_finder.table(blanked)
            mentions, sections = tag_notes(self._extractor, notes["text"], blanked)
            if copies is None:
                copies = self._find_copies(notes, words)
            terms = find_terms(
                words=words,
                mentions=mentions,
                sections=sections,
                passages=boilerplate.find_passages(words, self._templates, copies),
                finder=self._word_finder,
                settings=self.preprocessing.phrases,
            )
        rows = corpus_columns(self._cutter.cut(terms), len(notes))
        return Transformed(
            notes.drop("text").hstack(rows), with_note_ids(mentions, notes["note_id"])
        )

    def score(self, transformed: Transformed) -> dict[str, NoteScores]:
        """Returns each model's scores and topic proportions of the notes."""
        note_ids = transformed.rows["note_id"]
        notes = self.corpus.arrays(transformed.rows)
        with self._lock:
            return {
                name: score_notes(name, self.model(name), summary.topic_ids, note_ids, notes)
                for name, summary in self.manifest.models.items()
            }

    def model(self, name: str) -> Model:
        """Returns one of the run's models."""
        with self._lock:
            if name not in self._models:
                self._models[name] = load_model(self.run, name, self._runtime)
            return self._models[name]

    def words(self, notes: pl.DataFrame) -> pl.DataFrame:
        """Returns the notes' words, as `transform` finds them."""
        with self._lock:
            return self._word_finder.table([self._placeholders.blank(t) for t in notes["text"]])

    @cached_property
    def _extractor(self) -> "Extractor | None":
        """The spaCy pipeline. A run has no copy of the built-in lexicon or of `phrases.model`."""
        phrases = self.preprocessing.phrases
        now = resource_versions(phrases)
        for name in filter(None, [BUILT_IN, phrases.model]):
            if now.get(name) != self.manifest.resources.get(name):
                log.warning("Warning: %s changed since the run, so some phrases may differ.", name)
        return load_extractor(phrases)

    def _find_copies(self, notes: pl.DataFrame, words: pl.DataFrame) -> Ints:
        patient_ids = notes["patient_id"].drop_nulls()
        if not self.preprocessing.corpus.drop_copied or patient_ids.n_unique() == len(patient_ids):
            return _NO_COPIES
        digests = pl.Series([text_digest(text) for text in notes["text"]])
        patients = number_patients(notes.select("patient_id", "date", text_digest=digests))
        shingles = boilerplate.patient_shingles(words, patients)
        return boilerplate.copied_shingles(shingles)["position"].to_numpy()


def load_bundle(run: RunFolder, settings: Settings) -> Bundle:
    """Returns the run's bundle, on the settings' threads and device.

    The last few are kept for the whole process, because stored MLflow models call
    `clintopics.load(folder).score(frame)` anew for every prediction.
    """
    runtime = runtime_beside_flow(settings)
    run = RunFolder(run.path.resolve())
    run_id = run.manifest().run_id  # a folder may come to hold another run
    return _cached_bundle(run, run_id, runtime.seed, runtime.threads, runtime.device)


@lru_cache(maxsize=_BUNDLES_KEPT)
def _cached_bundle(run: RunFolder, run_id: str, seed: int, threads: int, device: str) -> Bundle:
    if not run.manifest().models:
        raise InputError(f"The run {run_id} stopped early and has no models. Choose another.")
    for folder in (run.models, run.preprocessing, run.path / "vocabulary"):
        damaged = damaged_files(folder) if folder.exists() else [folder]
        if damaged:
            raise DamagedError(f"{describe_damage(damaged)} {RESTORE_OR_REPLACE}")
    return Bundle(run, Runtime(seed=seed, threads=threads, device=device))
