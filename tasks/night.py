"""Sets a run in its workspace: what it follows, and whether anything has changed since."""

import shutil
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.settings import Settings
from clintopics.tasks import clean as cleaning
from clintopics.tasks.execution.progress import log
from clintopics.tasks.phrases import resources
from clintopics.tasks.publish.pruning import prune
from clintopics.tasks.publish.stage import finish_publishing
from clintopics.tasks.workspace.digests import digest, files_digest
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.note_cache import forget_absent
from clintopics.tasks.workspace.preprocessing import save_recipe
from clintopics.tasks.workspace.run_folder import RunFolder

_DECIDING = {"models", "seed", "share_tables", "corpus", "evaluate", "insights", "gate"}


def begin(run: RunFolder, settings: Settings, *, cold: bool = False, purge: bool = False) -> None:
    workspace = Workspace(settings.workspace)
    finish_publishing(settings)
    prune(workspace, settings.nightly.keep_runs)  # the last run may have failed for want of room
    if purge:
        with workspace.changing_state() as state:
            state.purge_asked = datetime.now(UTC)
    elif purge := workspace.state().purge_asked is not None:
        log.warning("Warning: a purge was asked for and is not done yet, so this run is cold.")
    current = workspace.current()
    run.update_manifest(
        ManifestUpdate(parent_run_id=current and current.run_id, cold=cold or purge, purge=purge)
    )
    save_recipe(run, settings)


def same_as_last(run: RunFolder, settings: Settings) -> RunFolder | None:
    """After ingest: the last completed run, if this one would only repeat it."""
    found = digest(
        text_fingerprint(run, settings),
        settings.model_dump_json(include={*_DECIDING, *settings.models}),
        reference_digest(settings),
    )
    run.update_manifest(ManifestUpdate(fingerprint=found))
    workspace = Workspace(settings.workspace)
    completed = [one for one in workspace.published() if one.manifest().status != "partial"]
    if run.draft_manifest().cold or not completed or not workspace.current():
        return None
    last = completed[-1].manifest()
    released = (
        last.status == "held_back" and last.rolled_back and not workspace.state().rolled_back_to
    )
    if last.fingerprint != found or released:
        return None
    # A run that failed or stopped early in between may have seen other notes.
    forget_absent(run, workspace)
    shutil.rmtree(workspace.path / "checkpoints", ignore_errors=True)
    return completed[-1]


def text_fingerprint(run: RunFolder, settings: Settings) -> str:
    """Of the ingested notes in any order, and all else that decides the corpus."""
    return digest(
        *run.ledger.scan("identities").select("stamp").collect().to_series().sort(),
        repr(run.draft_manifest().metadata),
        cleaning.recipe(settings.clean),
        resources.recipe(settings.phrases, settings.clean.placeholders),
        settings.phrases.model_dump_json(exclude={"lexicons", "model"}),
        settings.corpus.model_dump_json(),
        version("clintopics"),
    )


def reference_digest(settings: Settings) -> str:
    return files_digest([Path(settings.evaluate.reference)] if settings.evaluate.reference else [])
