"""Saves a run as an MLflow model, which scores raw notes through data/scorer.py.

The name `clintopics` is not ours on any package index. So the model carries a wheel of the code
that made it, and its requirements name that file.
"""

import hashlib
import shutil
import warnings
from base64 import urlsafe_b64encode
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema
from packaging.requirements import Requirement
from packaging.version import Version

from clintopics.schemas.manifest import Manifest
from clintopics.tasks.workspace.checksums import write_checksums
from clintopics.tasks.workspace.files import link_or_copy
from clintopics.tasks.workspace.run_folder import RunFolder

_SCORER = Path(__file__).parent / "data/scorer.py"
MODEL_FILES = ("MLmodel", _SCORER.name)

_FOLDERS_FOR_SCORING = ("models", "recipe", "vocabulary", "topics")
# In a checkout, each of these lies in a folder of its own.
_PACKAGES = ("clintopics", *(f"clintopics.{n}" for n in ("flows", "models", "schemas", "tasks")))
_PACKAGE_FILES = ("*.py", "data/**/*", "prefect.yaml", "py.typed")
_WHEEL_FORMAT = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def save_model(
    run: RunFolder, scratch: Path, model_id: str, mlflow_run_id: str, *, with_weights: bool
) -> Path:
    """Saves the model in a new folder of `scratch`, and returns that folder."""
    folder = scratch / "model"
    manifest = run.manifest()
    wheel = _write_wheel(scratch)
    with warnings.catch_warnings(action="ignore"):  # it asks for an example, which is a note
        pyfunc.save_model(
            str(folder),
            python_model=str(_SCORER),
            artifacts={"run": str(_copy_for_scoring(run, scratch))} if with_weights else None,
            model_config={"run": str(run.path.absolute())},
            mlflow_model=Model(run_id=mlflow_run_id, model_id=model_id),
            signature=_signature(manifest),
            metadata={"columns": manifest.columns, "metadata": manifest.metadata},
            pip_requirements=[f"./{wheel.parent.name}/{wheel.name}", *_pinned_requirements()],
        )
    wheel.parent.rename(folder / wheel.parent.name)
    write_checksums(folder)
    return folder


def _signature(manifest: Manifest) -> ModelSignature:
    """Declares the columns of `Scores.by_row`, and leaves the input open.

    MLflow would drop each input column that is not declared, and refuse one of another type. But a
    column is recognised whatever its case and punctuation, and an id may be a number or a string.
    """
    columns = [ColSpec("string", name, False) for name in ("note_id", "rejected", "unscored")]
    for model, summary in manifest.models.items():
        columns.append(ColSpec("double", f"{model}_perplexity", required=False))
        if summary.topic_ids:
            columns.append(ColSpec("integer", f"{model}_topic", required=False))
        for topic_id in sorted(summary.topic_ids):
            columns.append(ColSpec("double", f"{model}_{topic_id}", required=False))
    return ModelSignature(inputs=None, outputs=Schema(list(columns)))


def _copy_for_scoring(run: RunFolder, scratch: Path) -> Path:
    """Copies what scoring needs of the run, which is no note, to a folder in `scratch`."""
    copy = scratch / run.run_id
    for name in _FOLDERS_FOR_SCORING:
        shutil.copytree(run.path / name, copy / name, copy_function=link_or_copy)
    shutil.copy(run.manifest_file, copy)
    return copy


def _pinned_requirements() -> list[str]:
    """Returns what clintopics needs, in the versions that are installed."""
    needed = [Requirement(line) for line in metadata.requires("clintopics") or []]
    names = [one.name for one in needed if one.marker is None]  # an extra has a marker
    names.append("pandas")  # which MLflow brings, and the scorer imports
    # A build such as torch's "+cpu" is not on the index.
    return [f"{name}=={Version(metadata.version(name)).public}" for name in names]


def _write_wheel(scratch: Path) -> Path:
    """Packs the installed clintopics as a wheel, in a new folder of `scratch`."""
    distribution = metadata.distribution("clintopics")
    name = f"clintopics-{distribution.version}"
    contents = {}
    for package in _PACKAGES:
        folder = Path(str(files(package)))
        # A checkout may hold other files, such as a user's notes.
        for file in sorted({file for pattern in _PACKAGE_FILES for file in folder.rglob(pattern)}):
            if file.is_file() and "__pycache__" not in file.parts:
                path = Path(*package.split("."), file.relative_to(folder))
                contents[path.as_posix()] = file.read_bytes()
    contents[f"{name}.dist-info/METADATA"] = str(distribution.read_text("METADATA")).encode()
    contents[f"{name}.dist-info/WHEEL"] = _WHEEL_FORMAT.encode()

    record = f"{name}.dist-info/RECORD"
    lines = [f"{path},sha256={_hash(data)},{len(data)}\n" for path, data in contents.items()]
    contents[record] = "".join([*lines, f"{record},,\n"]).encode()

    wheel = scratch / f"wheels/{name}-py3-none-any.whl"
    wheel.parent.mkdir()
    with ZipFile(wheel, "w", ZIP_DEFLATED) as archive:
        for path_in_wheel, data in contents.items():
            archive.writestr(path_in_wheel, data)
    return wheel


def _hash(data: bytes) -> str:
    return urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
