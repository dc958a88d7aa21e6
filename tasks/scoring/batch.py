"""Takes new notes through a run's own cleaning, lexicon and vocabulary, and scores them."""

from pathlib import Path

import polars as pl

from clintopics.schemas.settings import Settings
from clintopics.schemas.tables import AUDIT
from clintopics.tasks.clean import clean
from clintopics.tasks.corpus.stage import cut_new_notes
from clintopics.tasks.evaluate.notes import score_notes
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.runtime import load_model
from clintopics.tasks.ingest.stage import ingest
from clintopics.tasks.phrases.resources import BUILT_IN, resources
from clintopics.tasks.phrases.stage import find_phrases
from clintopics.tasks.scoring.audit import audit, auditor
from clintopics.tasks.scoring.output import SCORE_TABLES, check_output, deliver
from clintopics.tasks.scoring.reading import input_for
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.layout import scratch_folder
from clintopics.tasks.workspace.preprocessing import load_recipe
from clintopics.tasks.workspace.run_folder import RunFolder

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
    for stage in (
        (clean, find_phrases, cut_new_notes) if batch.draft_manifest().counts["notes"] else ()
    ):
        stage(batch, settings)
    return batch


def score(run: RunFolder, given: Settings, scratch: Path, field: str | None = None) -> RunFolder:
    """The same, with SCORE_TABLES, and with `audit` if there is a field to audit."""
    judge = auditor(run, given, field) if field else None
    batch = prepare(run, given, scratch)
    if not batch.draft_manifest().counts["notes"]:
        for table in set(SCORE_TABLES) - {"rejected"}:
            batch.write(table, "00000", [])
        if field:
            batch.write("audit", "00000", [], schema=AUDIT)
        return batch
    if absent := sorted(run.manifest().metadata.keys() - batch.draft_manifest().metadata.keys()):
        log.warning("Warning: the notes lack %s, so that counts as missing.", ", ".join(absent))
    if field and judge:
        audit(batch, field, *judge)
    for name, facts in run.manifest().models.items():
        score_notes(batch, Corpus(batch), name, load_model(run, name, given), facts.topic_ids)
    return batch


def score_into(
    run: RunFolder, given: Settings, folder: Path | None, field: str | None = None
) -> tuple[dict[str, int], pl.DataFrame | None]:
    """Writes those tables there. Returns the counts of records, notes and rejections, and the
    audit."""
    if folder:
        check_output(folder, given.workspace)
    with scratch_folder(given.workspace) as scratch:
        batch = score(run, given, scratch, field)
        counts = {
            name: batch.draft_manifest().counts[name] for name in ("records", "notes", "rejected")
        }
        audited = audit_of(batch)
        if folder:
            deliver(batch, folder)
    return counts, audited


def audit_of(batch: RunFolder) -> pl.DataFrame | None:
    """The least plausible first."""
    if not batch.has("audit"):
        return None
    return batch.scan("audit").sort("log_ratio", descending=True).collect()
