"""Nights and comparisons from the command line, on a real Prefect server."""

import json
import re
import time
from pathlib import Path

import polars as pl
import pytest
import yaml
from mlflow import MlflowClient

import clintopics
from clintopics.tasks.workspace.workspace import Workspace

pytestmark = pytest.mark.slow

TPM = "-s", "models=tpm"


def add_the_manuals_automation(prefect, inbox):
    """Makes it as the manual shows it, with a block that notifies the inbox."""
    kind = prefect.call("/block_types/slug/custom-webhook")
    (schema, *_) = prefect.call(
        "/block_schemas/filter", {"block_schemas": {"block_type_id": {"any_": [kind["id"]]}}}
    )
    address = f"http://127.0.0.1:{inbox.server_port}/"
    block = {
        "name": "inbox",
        "block_type_id": kind["id"],
        "block_schema_id": schema["id"],
        "data": {"name": "inbox", "url": address, "json_data": {"body": "{{body}}"}},
    }
    block_id = prefect.call("/block_documents/", block)["id"]
    manual = (Path(__file__).parents[2] / "docs/operating.md").read_text("utf-8")
    automation = re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]
    return prefect.call("/automations/", yaml.safe_load(automation.replace("BLOCK_ID", block_id)))[
        "id"
    ]


def test_a_held_back_night_says_why_and_can_be_promoted(
    prefect, cli, small_config, rows, write_csv, tmp_path, inbox
):
    with Workspace(tmp_path / "workspace").new_run() as other:
        refused = cli("run", *TPM, status=1, env=prefect.environment)
        assert "Another run is writing" in refused.stderr
        assert list((tmp_path / "workspace/staging").iterdir()) == [other.path]
    assert (
        json.loads(cli("run", "--json", *TPM, env=prefect.environment).stdout)["status"]
        == "promoted"
    )
    first = clintopics.load(tmp_path / "workspace")

    alarm = add_the_manuals_automation(prefect, inbox)
    printed = cli("run", write_csv(rows[:150]), *TPM, env=prefect.environment).stdout
    assert "Held back: The notes fell from 200 to 150" in printed
    held, current = json.loads(cli("runs", "--json").stdout)["runs"]
    assert (held["status"], current["run_id"], current["current"]) == (
        "held_back",
        first.run_id,
        True,
    )
    again = cli("run", "notes.csv", *TPM, "--strict", "--json", status=3, env=prefect.environment)
    assert [json.loads(again.stdout)[key] for key in ("status", "healthy")] == ["unchanged", False]
    assert "still that of" in cli("status", status=3).stdout

    deadline = time.monotonic() + 60
    while len(inbox.messages) < 2 and time.monotonic() < deadline:
        time.sleep(0.2)
    prefect.call(f"/automations/{alarm}", {"enabled": False}, "PATCH")
    assert ["The notes fell" in message["body"] for message in inbox.messages] == [True, True]

    assert f"--run {held['run_id']}" in printed
    shown = json.loads(cli("topics", "--run", held["run_id"], "--json").stdout)
    assert shown["run_id"] == held["run_id"]
    cli("promote", held["run_id"])
    assert json.loads(cli("status", "--json").stdout)["problems"] == []
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    assert (
        client.get_model_version_by_alias("clintopics", "champion").tags["run_id"] == held["run_id"]
    )
    assert "There is no run" in cli("promote", "nonsense", status=2).stderr


def test_an_unreachable_mlflow_is_retried_and_the_next_run_completes_the_work(
    prefect, cli, small_config, ports, tmp_path
):
    down = {
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{ports[0]}",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    }
    quick = "-s", "nightly.retry_seconds=[0, 0]"
    failed = cli("run", *TPM, *quick, status=1, env=prefect.environment | down).stderr
    assert failed.count("the next one will record it") >= 3
    again = json.loads(cli("run", *TPM, "--json", env=prefect.environment).stdout)
    assert again["status"] == "unchanged"
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    assert (
        client.get_model_version_by_alias("clintopics", "champion").tags["run_id"]
        == again["run_id"]
    )


def test_a_comparison_nests_its_runs_recommends_and_resumes(prefect, cli, small_config, tmp_path):
    def compare(*grid):
        result = cli("compare", *(f"-g{item}" for item in grid), "--json", env=prefect.environment)
        return json.loads(result.stdout), result.stderr

    compare("tpm.topics=1,8", "seed=0,1")
    found, log = compare("tpm.topics=1,8,9", "seed=0,1")
    assert (log.count("is done already"), log.count("train tpm: ")) == (4, 2)
    results = pl.DataFrame(found["results"])
    assert results.select("topics", "seed").rows() == [(k, s) for k in (1, 8, 9) for s in (0, 1)]
    assert results["valid_perplexity"].n_unique() == 6
    assert results["comparison_key"].n_unique() == 1
    assert found["recommended"][0]["topics"] in (8, 9)

    client, name = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db"), found["path"].split("/")[-1]
    (parent,) = client.search_runs(["1"], f"run_name = 'compare {name}'")
    children = client.search_runs(["1"], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    assert {run.data.metrics["npmi"] for run in children} == set(results["npmi"])
    assert [f.path for f in client.list_artifacts(parent.info.run_id)] == [
        "results.parquet",
        "results.png",
    ]
    assert not any(
        (tmp_path / "workspace" / name).exists() for name in ("latest", "comparisons/work")
    )
