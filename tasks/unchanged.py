"""The stage `find-unchanged`: tells after ingest whether the run would only repeat the last one."""

from importlib.metadata import version
from pathlib import Path

from clintopics.schemas.manifest import Manifest, ManifestUpdate
from clintopics.schemas.roles import Affects
from clintopics.schemas.settings import Settings
from clintopics.tasks import versions
from clintopics.tasks.clean import clean_key
from clintopics.tasks.config.options import json_affecting, section_json_affecting
from clintopics.tasks.context import RunContext
from clintopics.tasks.note_cache import drop_stale_caches
from clintopics.tasks.phrases.resources import phrases_key
from clintopics.tasks.workspace.digests import digest, files_digest

_RESULTS = Affects.CORPUS | Affects.TRAIN | Affects.EVALUATE | Affects.PUBLISH


def find_unchanged(context: RunContext) -> RunContext | None:
    """Returns the last whole run's context, as "unchanged", if its notes and settings are these.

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

    workspace = context.workspace
    whole_runs = [run for run in workspace.published() if run.manifest().status != "partial"]
    if context.cold or context.parent is None or not whole_runs:
        return None
    last = whole_runs[-1]
    if last.manifest().fingerprint != fingerprint or _may_pass_now(context, last.manifest()):
        return None

    # A run that failed or stopped early in between may have left other notes behind.
    drop_stale_caches(context)
    workspace.remove_folder("checkpoints")
    return context.replace(run=last, status="unchanged")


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


def _may_pass_now(context: RunContext, last: Manifest) -> bool:
    """Returns whether a rollback held the last run back, and has since been ended."""
    held_by_rollback = last.status == "held_back" and bool(last.rolled_back)
    return held_by_rollback and not context.workspace.state().rolled_back_to
