"""The stage `find-unchanged`: tells after ingest whether the run would only repeat the last one."""

from importlib.metadata import version
from pathlib import Path

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.roles import Affects
from clintopics.schemas.settings import Settings
from clintopics.tasks import versions
from clintopics.tasks.clean import clean_key
from clintopics.tasks.config.options import json_affecting, section_json_affecting
from clintopics.tasks.context import RunContext
from clintopics.tasks.note_cache import stale_caches
from clintopics.tasks.phrases.resources import phrases_key
from clintopics.tasks.workspace.digests import digest, files_digest
from clintopics.tasks.workspace.files import remove
from clintopics.tasks.workspace.run_folder import RunFolder

_RESULTS = Affects.CORPUS | Affects.TRAIN | Affects.EVALUATE | Affects.PUBLISH


def find_unchanged(context: RunContext) -> RunContext | None:
    """Returns the context of an earlier run, as "unchanged", if it had this input and settings.

    A run that is cold, or is to stop early, always goes on.
    """
    if context.until:
        return None
    fingerprint = digest(
        text_fingerprint(context),
        json_affecting(context.settings, _RESULTS),
        reference_digest(context.settings),
    )
    context.run.update_manifest(ManifestUpdate(fingerprint=fingerprint))

    if context.cold or context.parent is None:
        return None

    rejections = context.run.draft_manifest().rejections
    for earlier in _repeatable_runs(context, context.parent):
        manifest = earlier.manifest()
        is_same = manifest.fingerprint == fingerprint and manifest.rejections == rejections
        if is_same and not earlier.damaged_files():
            _tidy_up(context, earlier, context.parent)
            return context.replace(run=earlier, status="unchanged")
    return None


def text_fingerprint(context: RunContext) -> str:
    """Returns a digest of the notes, in any order, and of all else that decides the corpus."""
    settings = context.settings
    stamps = context.run.note_index().select("stamp").collect().to_series()
    return digest(
        *stamps.sort(),
        repr(context.run.draft_manifest().metadata),
        clean_key(settings),
        phrases_key(settings),
        section_json_affecting(settings.phrases, Affects.TEXT),
        section_json_affecting(settings.corpus, Affects.TEXT),
        version("clintopics"),
        *versions.CORPUS,
    )


def reference_digest(settings: Settings) -> str:
    """Returns a digest of the content of `evaluate.reference`."""
    reference = settings.evaluate.reference
    return files_digest([Path(reference)] if reference else [])


def _repeatable_runs(context: RunContext, current: RunFolder) -> list[RunFolder]:
    """Returns the runs whose verdict would be tonight's too, the current one first."""
    is_rolled_back = bool(context.workspace.state().rolled_back_to)
    runs = [current]
    for run in reversed(context.workspace.published()):
        manifest = run.manifest()
        held_against_current = (
            manifest.status == "held_back"
            and manifest.parent_run_id == current.run_id
            and bool(manifest.rolled_back) == is_rolled_back
        )
        undone_by_rollback = is_rolled_back and manifest.status == "promoted"
        if held_against_current or undone_by_rollback:
            runs.append(run)
    return runs


def _tidy_up(context: RunContext, repeated: RunFolder, current: RunFolder) -> None:
    """Removes the notes that a run in between, which failed or was held back, has left behind."""
    workspace = context.workspace
    stale = set(stale_caches(workspace, current))
    if repeated != current:
        stale &= set(stale_caches(workspace, repeated))
    for cache in stale:
        remove(cache)
    workspace.remove_folder("checkpoints")
