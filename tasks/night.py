"""Sets a run in its workspace: what it follows, and whether anything has changed since."""

from importlib.metadata import version
from pathlib import Path

from clintopics.schemas.manifest import Facts
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import Settings
from clintopics.schemas.workspace import Workspace
from clintopics.tasks.clean import stage as cleaning
from clintopics.tasks.fingerprints import digest, files_digest
from clintopics.tasks.phrases import resources
from clintopics.tasks.publish.stage import finish_publishing
from clintopics.tasks.recipe import save_recipe

_DECIDING = {"models", "seed", "share_tables", "corpus", "evaluate", "insights", "gate"}


def begin(run: RunFolder, settings: Settings, *, cold: bool = False, purge: bool = False) -> None:
    workspace = Workspace(settings.workspace)
    finish_publishing(settings)
    current = workspace.current()
    run.report(Facts(parent_run_id=current and current.run_id, cold=cold, purge=purge))
    save_recipe(run, settings)


def same_as_last(run: RunFolder, settings: Settings) -> RunFolder | None:
    """After ingest: the last completed run, if this one would only repeat it."""
    found = digest(
        text_fingerprint(run, settings),
        settings.model_dump_json(include={*_DECIDING, *settings.models}),
        files_digest([Path(settings.evaluate.reference)] if settings.evaluate.reference else []),
    )
    run.report(Facts(fingerprint=found))
    workspace = Workspace(settings.workspace)
    completed = [one for one in workspace.published() if one.manifest().status != "partial"]
    if run.facts().cold or not completed or not workspace.current():
        return None
    return completed[-1] if completed[-1].manifest().fingerprint == found else None


def text_fingerprint(run: RunFolder, settings: Settings) -> str:
    """Of the ingested notes in any order, and all else that decides the corpus."""
    return digest(
        *run.ledger.scan("identities").select("stamp").collect().to_series().sort(),
        repr(run.facts().metadata),
        cleaning.recipe(settings.clean),
        resources.recipe(settings.phrases, settings.clean.placeholders),
        settings.phrases.model_dump_json(exclude={"lexicons", "model"}),
        settings.corpus.model_dump_json(),
        version("clintopics"),
    )
