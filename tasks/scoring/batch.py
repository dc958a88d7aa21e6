"""Takes new notes through a run's own cleaning, lexicon and vocabulary, and scores them."""

import shutil
from pathlib import Path

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import Settings
from clintopics.schemas.tables import AUDIT
from clintopics.schemas.workspace import PRIVATE, scratch_folder
from clintopics.tasks.arrays import Corpus
from clintopics.tasks.clean.stage import clean
from clintopics.tasks.corpus.stage import cut_new_notes
from clintopics.tasks.evaluate.notes import score_notes
from clintopics.tasks.ingest.stage import ingest
from clintopics.tasks.phrases.resources import BUILT_IN, resources
from clintopics.tasks.phrases.stage import find_phrases
from clintopics.tasks.progress import log
from clintopics.tasks.recipe import load_recipe
from clintopics.tasks.runtime import load_model
from clintopics.tasks.scoring.audit import audit, auditor
from clintopics.tasks.scoring.reading import input_for

SCORE_TABLES = ("note_topics", "note_scores", "mentions", "rejected")
_LISTING = ".scored"  # in the output: the files that scoring may replace
_OF_THE_MACHINE = ("workspace", "device", "threads", "shard_characters")


def prepare(run: RunFolder, given: Settings, scratch: Path) -> RunFolder:
    """A folder in `scratch` with the notes of `given.input` as the run's models read them."""
    manifest, recipe = run.manifest(), load_recipe(run)
    own = {key: getattr(given, key) for key in _OF_THE_MACHINE}
    notes = input_for(manifest, recipe.input, given.input)
    settings = recipe.model_copy(update=own | {"input": notes})
    now = resources(settings.phrases)
    for name in (BUILT_IN, settings.phrases.model):
        if name and now.get(name) != manifest.resources.get(name):
            log.warning("Warning: %s changed since the run, so some phrases may differ.", name)
    batch = RunFolder(scratch / manifest.run_id)
    batch.borrow(run, "models", "vocabulary")
    ingest(batch, settings, batch=True)
    for stage in (clean, find_phrases, cut_new_notes) if batch.facts().counts["notes"] else ():
        stage(batch, settings)
    return batch


def score(run: RunFolder, given: Settings, scratch: Path, field: str | None = None) -> RunFolder:
    """The same, with SCORE_TABLES, and with `audit` if there is a field to audit."""
    judge = auditor(run, given, field) if field else None
    batch = prepare(run, given, scratch)
    if not batch.facts().counts["notes"]:
        for table in set(SCORE_TABLES) - {"rejected"}:
            batch.write(table, "00000", [])
        if field:
            batch.write("audit", "00000", [], schema=AUDIT)
        return batch
    if absent := sorted(run.manifest().metadata.keys() - batch.facts().metadata.keys()):
        log.warning("Warning: the notes lack %s, so that counts as missing.", ", ".join(absent))
    if field and judge:
        audit(batch, field, *judge)
    for name, facts in run.manifest().models.items():
        score_notes(batch, Corpus(batch), name, load_model(run, name, given), facts.topic_ids)
    return batch


def score_into(
    run: RunFolder, given: Settings, folder: Path, field: str | None = None
) -> dict[str, int]:
    """Writes those tables there, and returns the counts of records, notes and rejections."""
    check_output(folder, given.workspace)
    with scratch_folder(given.workspace) as scratch:
        batch = score(run, given, scratch, field)
        deliver(batch, folder)
        return counts_of(batch)


def counts_of(batch: RunFolder) -> dict[str, int]:
    return {name: batch.facts().counts[name] for name in ("records", "notes", "rejected")}


def check_output(folder: Path, workspace: Path) -> None:
    """Before the work is done. Only the tables of an earlier scoring may be replaced."""
    if folder.resolve().is_relative_to(workspace.resolve()):
        raise SettingsError(f"The output {folder} is inside the workspace. Choose another folder.")
    written = _written(folder)
    for table in (folder / name for name in (*SCORE_TABLES, "audit")):
        if table.is_file() or {file.relative_to(folder) for file in table.glob("*")} - written:
            raise SettingsError(f"{table} holds files that scoring did not write. Choose another.")
    try:
        folder.mkdir(PRIVATE, parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(
            f"Cannot write to {folder}: {error.strerror}. Choose another."
        ) from None


def _written(folder: Path) -> set[Path]:
    listing = folder / _LISTING
    return set(map(Path, listing.read_text("utf-8").split())) if listing.exists() else set()


def deliver(batch: RunFolder, folder: Path) -> None:
    files = (f for name in (*SCORE_TABLES, "audit") for f in (batch.path / name).glob("*"))
    written = _written(folder) | {file.relative_to(batch.path) for file in files}
    (folder / _LISTING).write_text("\n".join(map(str, sorted(written))), encoding="utf-8")
    shutil.rmtree(folder / "audit", ignore_errors=True)  # it would not be of these notes
    for name in filter(batch.has, (*SCORE_TABLES, "audit")):
        coming = folder / f".{name}.unfinished"
        shutil.rmtree(coming, ignore_errors=True)
        (batch.path / name).chmod(PRIVATE)
        shutil.move(batch.path / name, coming)
        shutil.rmtree(folder / name, ignore_errors=True)
        coming.rename(folder / name)
