"""The MLflow model: what it accepts, how it is served, and what it needs."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.parse import urlparse

import httpx
import mlflow
import pandas as pd
import polars as pl
import pytest
from mlflow import MlflowClient
from packaging.requirements import Requirement
from polars.testing import assert_frame_equal

import clintopics
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.tracking.runs import synchronise

pytestmark = pytest.mark.slow

TEXTS = ["Chest pain and a stent in the coronary artery.", "zzz qqq", "", "NA"]
NOTES = pd.DataFrame({"note_id": ["007", "08", "9", "10"], "text": TEXTS})


@pytest.fixture(scope="module")
def folder(small_run, tmp_path_factory, empty_mlflow_store):
    """The folder of the model. The workspace is gone, so the model must stand alone."""
    project = tmp_path_factory.mktemp("project")
    shutil.copy(empty_mlflow_store, project)
    workspace = shutil.copytree(small_run.path.parents[1], project / "workspace", symlinks=True)
    synchronise(load_settings(None, {"tracking.folder": project, "workspace": workspace}))
    shutil.rmtree(workspace)
    client = MlflowClient(f"sqlite:///{project}/mlflow.db")
    return Path(urlparse(client.get_model_version_by_alias("clintopics", "champion").source).path)


@pytest.fixture(scope="module")
def model(folder):
    return mlflow.pyfunc.load_model(str(folder))


@pytest.mark.parametrize(
    "frame",
    [
        NOTES.set_axis(list("dcba")),
        NOTES.rename(columns={"text": " Note-TEXT", "note_id": "NoteID"}),
        NOTES[["text"]].rename(columns={"text": "transcription"}),
        NOTES.assign(note_id=[7, 8, 9, 10], age=[70, 8, 45, 3], setting=float("nan")),
        NOTES.assign(date=pd.Timestamp("2024-01-31"), services=[["a", "b"]] * 4, age="over 89"),
        NOTES.astype("category"),
    ],
)
def test_it_takes_every_frame_that_the_run_takes(model, small_run, frame):
    predicted = model.predict(frame)
    assert list(predicted.index) == list(frame.index)
    assert_frame_equal(
        pl.from_pandas(predicted), small_run.score(frame).by_row(), check_dtypes=False
    )
    assert list(predicted) == model.metadata.signature.outputs.input_names()
    assert predicted.dtypes[["tpm_topic", "tpm_0"]].astype(str).tolist() == ["Int32", "float64"]
    assert pickle.loads(pickle.dumps(predicted)).equals(predicted)


def test_it_is_served(folder, small_run, start_mlflow, ports, tmp_path):
    def refuse(constant):
        pytest.fail(f"{constant} is not JSON")

    requests = [
        {"json": {"dataframe_records": NOTES.to_dict("records")}},
        {"json": {"dataframe_split": NOTES.to_dict("split")}},
        {"json": {"dataframe_records": NOTES.assign(room=[12, "12B", None, 3]).to_dict("records")}},
        {"json": {"inputs": NOTES.to_dict("list")}},
        {"content": NOTES.to_csv(index=False), "headers": {"Content-Type": "text/csv"}},
    ]
    expected = small_run.score(NOTES).by_row()
    assert expected["note_id"].to_list() == ["007", "08", "9", "10"]
    assert expected["tpm_topic"].is_null().to_list() == [False, True, True, True]
    arguments = ["models", "serve", "-m", str(folder), "--env-manager=local"]
    with start_mlflow(arguments, ports[0], "ping", tmp_path, {}):
        for request in requests:
            reply = httpx.post(f"http://127.0.0.1:{ports[0]}/invocations", timeout=60, **request)
            found = json.loads(reply.raise_for_status().text, parse_constant=refuse)["predictions"]
            assert_frame_equal(pl.DataFrame(found, expected.schema), expected)
            assert type(found[0]["tpm_topic"]) is int
        stray_comma = requests[-1] | {"content": "note_id,text\n007,Chest pain, left arm\n"}
        reply = httpx.post(f"http://127.0.0.1:{ports[0]}/invocations", **stray_comma)
        assert (reply.status_code, "Expected 2 fields" in reply.text) == (400, True)
    assert "coronary" not in (tmp_path / "mlflow.log").read_text()


def test_it_asks_no_index_for_clintopics(folder, tmp_path):
    wheel, *others = [
        line
        for line in (folder / "requirements.txt").read_text().splitlines()
        if not line.startswith("mlflow==")
    ]
    names = {Requirement(line).name for line in others}
    assert {"torch", "scispacy"} <= names
    assert "clintopics" not in names
    assert not [line for line in others if "+" in line or "==" not in line]

    install = ["pip", "install", "--offline", "--no-deps", "--target", tmp_path, wheel]
    subprocess.run([sys.executable, "-m", "uv", *install], cwd=folder, check=True)
    checkout = Path(clintopics.__file__).parents[2]
    for package in ("flows", "models", "schemas", "tasks"):
        for file in (checkout / package).rglob("*.*"):
            if "__pycache__" not in file.parts and file.is_file():
                installed = tmp_path / "clintopics" / file.relative_to(checkout)
                assert installed.read_bytes() == file.read_bytes()
    assert "clintopics/cli/app.py" in zipfile.ZipFile(folder / wheel).namelist()
