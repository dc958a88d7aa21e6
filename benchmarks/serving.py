"""How fast `mlflow models serve` answers: one note at a time, and in batches.

    CLINTOPICS_DATA=... python benchmarks/serving.py PROJECT

PROJECT is the folder of mlflow.db, with a run on MTSamples as `champion`. The notes are whole
MTSamples reports, posted as JSON over 127.0.0.1. The times include parsing the reply.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from corpora import data

import clintopics  # noqa: F401  It switches MLflow's telemetry off.

PORT = 5801
ADDRESS = f"http://127.0.0.1:{PORT}"
NOTES = 1000
SINGLE_NOTES = 100


def seconds(client: httpx.Client, notes: pl.DataFrame) -> float:
    """Posts the notes, and returns how long the answer took."""
    started = time.perf_counter()
    reply = client.post("/invocations", json={"dataframe_records": notes.to_dicts()})
    assert len(reply.raise_for_status().json()["predictions"]) == len(notes)
    return time.perf_counter() - started


def wait_until_up(client: httpx.Client, server: subprocess.Popen[bytes]) -> None:
    """Returns when the server answers."""
    while server.poll() is None:
        with suppress(httpx.TransportError):
            client.get("/ping")
            return
        time.sleep(0.2)
    sys.exit("The server did not start.")


def measure(client: httpx.Client) -> None:
    """Prints the latency, and the notes a second in batches of two sizes."""
    reports = pl.read_csv(data("mtsamples/mtsamples.csv.gz"), infer_schema=False)
    reports = reports.filter(pl.col("transcription").str.len_chars() > 0).sample(NOTES, seed=0)
    reports = reports.select("transcription", "medical_specialty")
    times = [1000 * seconds(client, note) for note in reports.head(SINGLE_NOTES).iter_slices(1)]
    print(f"one note: median {np.median(times):.0f} ms, ", end="")
    print(f"90th percentile {np.quantile(times, 0.9):.0f} ms")
    for size in (50, 500):
        total = sum(seconds(client, batch) for batch in reports.iter_slices(size))
        print(f"batches of {size}: {NOTES / total:.0f} notes a second")


def main(project: Path) -> None:
    """Starts the server, measures it, and stops it."""
    command = ["mlflow", "models", "serve", "-m", "models:/clintopics@champion"]
    command += ["--env-manager", "local", "--host", "127.0.0.1", "--port", str(PORT)]
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{project.absolute()}/mlflow.db"}
    quiet = subprocess.DEVNULL
    started = time.perf_counter()
    server = subprocess.Popen(
        command, env=environment, stdout=quiet, stderr=quiet, start_new_session=True
    )
    try:
        with httpx.Client(base_url=ADDRESS, timeout=120) as client:
            wait_until_up(client, server)
            print(f"start: {time.perf_counter() - started:.0f} s")
            measure(client)
    finally:
        os.killpg(server.pid, signal.SIGTERM)


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
