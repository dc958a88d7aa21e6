"""Finishes the run's folder, and moves it to where readers look."""

import shutil
from datetime import UTC, datetime
from importlib.metadata import version
from platform import python_version

from clintopics.schemas.manifest import Manifest, Status
from clintopics.schemas.settings import Settings
from clintopics.schemas.tables import TABLES, TEXT_TABLES
from clintopics.tasks.config.privacy import recordable
from clintopics.tasks.workspace.layout import PRIVATE, Workspace, start_time
from clintopics.tasks.workspace.run_folder import RunFolder

_PACKAGES = ("clintopics", "numpy", "numba", "torch", "spacy", "scispacy", "pystemmer", "polars")
_GROUP_READS = 0o750


def release(run: RunFolder, settings: Settings, status: Status) -> RunFolder:
    """It takes one rename, so a reader sees a whole run or none."""
    facts = run.draft_manifest()
    facts.models = {name: facts.models[name] for name in settings.models if name in facts.models}
    manifest = Manifest(
        **dict(facts),
        run_id=run.run_id,
        status=status,
        synthetic=settings.input.synthetic,
        started=start_time(run),
        finished=datetime.now(UTC),
        settings=recordable(settings.model_dump(mode="json")),
        versions={"python": python_version()} | {name: version(name) for name in _PACKAGES},
    )
    run.write_manifest(manifest)
    shutil.rmtree(run.work)
    for left_by_a_dead_worker in list(run.path.glob("*/*.unfinished")):
        left_by_a_dead_worker.unlink()

    workspace = Workspace(settings.workspace)
    runs = workspace.private_folder("runs")
    _set_permissions(run, workspace, shared=settings.share_tables)
    return RunFolder(run.path.rename(runs / run.run_id))


def _set_permissions(run: RunFolder, workspace: Workspace, *, shared: bool) -> None:
    open_to_group = (
        {"manifest.json", "report.html", *TABLES} - set(TEXT_TABLES) if shared else set()
    )
    for path in run.path.rglob("*"):
        mode = _GROUP_READS if path.relative_to(run.path).parts[0] in open_to_group else PRIVATE
        path.chmod(mode if path.is_dir() else mode & ~0o111)
    mode = _GROUP_READS if shared else PRIVATE
    run.path.chmod(mode)
    workspace.runs.chmod(mode)
    workspace.set_mode(mode)
