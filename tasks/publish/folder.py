"""Finishes the run's folder, and moves it to where readers look."""

import shutil
from datetime import UTC, datetime
from importlib.metadata import version
from platform import python_version

from clintopics.schemas.manifest import Manifest, Status
from clintopics.schemas.tables import TABLES, TEXT_TABLES
from clintopics.tasks.config.privacy import recordable
from clintopics.tasks.context import RunContext
from clintopics.tasks.workspace.checksums import write_checksums
from clintopics.tasks.workspace.files import PRIVATE
from clintopics.tasks.workspace.run_folder import RunFolder

_PACKAGES = ("clintopics", "numpy", "numba", "torch", "spacy", "scispacy", "pystemmer", "polars")
_GROUP_CAN_READ = 0o750
_EXECUTABLE = 0o111
_SHAREABLE = {"manifest.json", "report.html", *TABLES} - set(TEXT_TABLES)


def move_into_runs(context: RunContext, status: Status) -> RunFolder:
    """Writes the manifest, and moves the run by one rename, so that readers see all or nothing."""
    run = context.run
    run.write_manifest(_final_manifest(context, status))
    shutil.rmtree(run.work.path)
    for left_by_a_dead_worker in list(run.path.glob("*/*.unfinished")):
        left_by_a_dead_worker.unlink()
    # Promoting rewrites the manifest, and naming a topic rewrites `topics` and the report. A
    # model.json of a later format must be reported as that, and not as damage.
    changing = [run.manifest_file, run.report_file, *run.path.glob("topics/*")]
    changing += run.models.glob("*/model.json")
    write_checksums(run.path, changing=changing)
    runs = context.workspace.private_folder("runs")
    _set_permissions(context)
    return RunFolder(run.path.rename(runs / run.run_id))


def _final_manifest(context: RunContext, status: Status) -> Manifest:
    settings = context.settings
    draft = context.run.draft_manifest()
    # On a cluster the models finish in any order.
    draft.models = {name: draft.models[name] for name in settings.models if name in draft.models}
    return Manifest(
        **dict(draft),
        run_id=context.run.run_id,
        status=status,
        synthetic=settings.input.synthetic,
        started=context.run.started,
        finished=datetime.now(UTC),
        settings=recordable(settings),
        versions={"python": python_version()} | {name: version(name) for name in _PACKAGES},
    )


def _set_permissions(context: RunContext) -> None:
    """Makes everything private but, with `share_tables`, the tables that hold no text."""
    run = context.run
    shared_mode = _GROUP_CAN_READ if context.settings.share_tables else PRIVATE
    for path in run.path.rglob("*"):
        top_entry = path.relative_to(run.path).parts[0]
        mode = shared_mode if top_entry in _SHAREABLE else PRIVATE
        path.chmod(mode if path.is_dir() else mode & ~_EXECUTABLE)
    run.path.chmod(shared_mode)
    context.workspace.runs.chmod(shared_mode)
    context.workspace.set_mode(shared_mode)
