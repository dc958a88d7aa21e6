"""Switches off the usage reports that Prefect and MLflow send by default."""

import os

SWITCHES = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


def switch_off() -> None:
    """Sets the switches for this process and its children. Call it before importing either."""
    os.environ.update(SWITCHES)
