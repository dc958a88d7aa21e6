"""The flow on a real Prefect server."""

import json
import math
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest
from mlflow import MlflowClient
from polars.testing import assert_frame_equal

import clintopics

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
WATCH = "--watch", "--watch-interval=1"
GRAPH = {
    "check": set(),
    "prepare": {"check"},
    "ingest": {"prepare"},
    "check-input": {"ingest"},
    "find-unchanged": {"check-input"},
    "clean": {"find-unchanged"},
    "phrases": {"clean"},
    "corpus": {"phrases"},
    "check-corpus": {"corpus"},
    "train-tpm": {"check-corpus"},
    "train-metrnn": {"check-corpus"},
    "evaluate-tpm": {"train-tpm"},
    "evaluate-metrnn": {"train-metrnn"},
    "insights": {"evaluate-tpm", "evaluate-metrnn"},
    "signals": {"insights"},
    "gate": {"signals"},
    "report": {"gate"},
    "publish": {"report"},
    "track": {"publish"},
}


def task_graph(prefect, flow_run):
    for _ in range(60):  # task runs reach the server as events, a moment late
        tasks = prefect.call("/task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run]}}})
        if len(tasks) == len(GRAPH):
            break
        time.sleep(0.5)
    names = {task["id"]: task["name"].replace(" ", "-") for task in tasks}
    return {
        names[task["id"]]: {names[i["id"]] for given in task["task_inputs"].values() for i in given}
        for task in tasks
    }


def assert_a_night_is_shown(prefect, flow_run, mlflow_runs):
    (parent,) = [run for run in mlflow_runs if "model" not in run.data.tags]
    assert prefect.call(f"/flow_runs/{flow_run}")["name"] == parent.info.run_name
    tasks = prefect.call("/task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run]}}})
    messages = {task["name"]: task["state"]["message"] for task in tasks}
    assert "notes: 200" in messages["ingest"]
    assert "npmi: " in messages["evaluate tpm"]

    found = prefect.call("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [flow_run]}}})
    artifacts = {artifact["key"]: artifact["data"] for artifact in found}
    assert "promoted" in artifacts["drift"]
    assert "This is the first look" in artifacts["brief"]
    assert artifacts["training-tpm"] == artifacts["training-metrnn"] == 100
    descriptions = {artifact["key"]: artifact["description"] for artifact in found}
    assert descriptions["training-tpm"].startswith("Training tpm: ")  # only a live update adds more
    scores = {row["metric"]: row["tpm"] for row in json.loads(artifacts["metrics"])}
    assert scores["npmi"] == round(parent.data.metrics["tpm.npmi"], 3)
    assert parent.info.run_id in artifacts["mlflow"]
    assert f"{parent.info.run_id}/artifacts/report.html" in artifacts["report"]


def test_the_deployment_of_prefect_yaml_publishes_tables_and_mlflow_runs(
    prefect, small_config, small_notes, tmp_path
):
    def command(*arguments):
        result = subprocess.run(
            [sys.executable, "-m", "prefect", *arguments],
            cwd=CHECKOUT,
            env=prefect.environment | {"CLINTOPICS_CONFIG": str(small_config)},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stdout + (prefect.folder / "worker.log").read_text()

    prefect.start(
        "worker",
        "start",
        "--pool",
        "clintopics",
        "--type",
        "process",
        ready="/work_pools/clintopics",
    )
    command("--no-prompt", "deploy", "--all")
    deployment = prefect.call("/deployments/name/clintopics/nightly-retrain")
    schedule = deployment["schedules"][0]["schedule"]
    assert (schedule["cron"], schedule["timezone"]) == ("0 2 * * *", "UTC")
    assert deployment["global_concurrency_limit"]["limit"] == 1
    assert deployment["parameters"] == {"config": str(small_config)}

    overrides = 'overrides={"tpm.topics": 3}'
    command("deployment", "run", "clintopics/nightly-retrain", "--param", overrides, *WATCH)

    topics = pl.read_parquet(tmp_path / "workspace/latest/topics/*.parquet")
    assert dict(topics["model"].value_counts().rows()) == {"tpm": 3, "metrnn": 4}
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("clintopics").experiment_id])
    assert {run.data.tags.get("model") for run in runs} == {None, "tpm", "metrnn"}
    assert {run.data.tags["clintopics.run_id"] for run in runs} == set(topics["run_id"])

    done = {
        "deployments": {"id": {"any_": [deployment["id"]]}},
        "flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}},
    }
    flow_run = prefect.call("/flow_runs/filter", done)[0]["id"]
    assert task_graph(prefect, flow_run) == GRAPH
    logs = prefect.call("/logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run]}}})
    assert sum("200 records" in log["message"] for log in logs) == 1
    assert_a_night_is_shown(prefect, flow_run, runs)
    form = deployment["parameter_openapi_schema"]["properties"]
    assert [name for name, field in form.items() if not field.get("description")] == []

    scoring = json.dumps({"inputs": [str(small_notes)], "output": str(tmp_path / "scores")})
    command("deployment", "run", "clintopics-score/score-notes", "--params", scoring, *WATCH)
    scored, own = (
        pl.read_parquet(tmp_path / place / "note_topics/*.parquet")
        for place in ("scores", "workspace/latest")
    )
    assert_frame_equal(scored, own, rel_tol=0, abs_tol=2e-4)  # a run stores four decimals
    assert not any(
        b"SYN-" in file.read_bytes() for file in prefect.folder.iterdir() if file.is_file()
    )


def test_partial_and_refused_runs_leave_the_current_one(prefect, cli, small_config, tmp_path):
    def run(*arguments, status=0):
        return cli(
            "run", "--json", "-s", "models=tpm", *arguments, status=status, env=prefect.environment
        )

    first = json.loads(run().stdout)
    assert first["status"] == "promoted"
    published = clintopics.load(first["path"])
    named = {"flow_runs": {"name": {"like_": first["run_id"][-6:]}}}
    (flow_run,) = prefect.call("/flow_runs/filter", named)
    logs = prefect.call("/logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run["id"]]}}})
    assert any("200 records" in log["message"] for log in logs)  # without a worker's settings
    scores = published.note_scores.join(
        published.corpus.filter(split="test").select("note_id"), on="note_id"
    )
    perplexity = math.exp(-scores["log_likelihood"].sum() / scores["words"].sum())
    assert first["metrics"]["tpm"]["test_perplexity"] == pytest.approx(perplexity)
    assert perplexity < len(published.vocabulary) / 4  # a guess would score the vocabulary's size

    partial = json.loads(run("--until", "ingest").stdout)
    assert (partial["status"], partial["metrics"]) == ("partial", {})
    assert clintopics.Run(Path(partial["path"])).tables == ["notes", "rejected"]

    refused = run("-s", "tpm.topics=5000", status=2)
    assert refused.stdout == ""
    assert refused.stderr.count("enough for") == 1
    assert "train tpm" not in refused.stderr

    workspace = tmp_path / "workspace"
    assert clintopics.load(workspace).run_id == first["run_id"]
    assert {run.name for run in (workspace / "runs").iterdir()} == {
        first["run_id"],
        partial["run_id"],
    }
    assert list((workspace / "staging").iterdir()) == []


def test_python_takes_polars_and_pandas_frames(prefect, small_notes, tmp_path):
    program = f"""
import clintopics, pandas, polars
for library in (polars, pandas):
    frame = library.read_csv({str(small_notes)!r})
    run = clintopics.run(frame, settings={{"input": {{"metadata": ["age"]}}}}, until="ingest")
    print(len(run.notes), run.notes["meta_age"].dtype, run.notes["date"].dtype)
"""
    options = {"cwd": tmp_path, "env": prefect.environment, "text": True, "timeout": 600}
    printed = subprocess.check_output([sys.executable, "-c", program], **options)
    assert printed == "200 Float64 Date\n" * 2
    assert list((tmp_path / "workspace/handover").iterdir()) == []
