"""The link to the runs in MLflow's UI, and the saved view that it opens.

By itself the UI shows no metric. So a tag of the experiment holds the columns and charts, in the
form in which the UI's own Share button saves them.
"""

import json
from typing import NamedTuple

from clintopics.schemas.settings import Settings
from clintopics.tasks.config.mlflow_store import ui_address
from clintopics.tasks.tracking.night import RUN_TAG
from clintopics.tasks.tracking.store import Experiment, open_experiment

_VIEW = "clintopics"
_MODEL_TRAINING = "workflowType=machine_learning"  # the UI's other half is for generative AI
_METRICS = ("test_perplexity", "npmi")


class Links(NamedTuple):
    """Pages of MLflow's UI."""

    runs: str  # all runs, in the saved view
    run: str | None = None  # one night's parent run
    report: str | None = None  # its report


def save_view(experiment: Experiment, settings: Settings, *, only_if_missing: bool = False) -> None:
    """Saves the view, with the columns and charts of the settings' models."""
    tag = f"mlflow.sharedViewState.{_VIEW}"
    if only_if_missing and tag in experiment.client.get_experiment(experiment.id).tags:
        return
    of_nights = [f"{model}.{metric}" for model in settings.models for metric in _METRICS]
    metrics = [f"metrics.`{name}`" for name in (*of_nights, *_METRICS)]
    keys = [f"tags.`{model}.comparison_key`" for model in settings.models]
    columns = ["tags.`status`", *metrics, *keys]
    view = {
        "orderByKey": "attributes.start_time",
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": columns,
        "compareRunSections": [{"uuid": _VIEW, "name": "Scores", "display": True}],
        "compareRunCharts": [
            {"uuid": name, "type": "BAR", "metricKey": name, "metricSectionId": _VIEW}
            for name in of_nights
        ],
        "isAccordionReordered": True,  # or the UI would sort our section among its own
    }
    experiment.client.set_experiment_tag(experiment.id, tag, json.dumps(view))


def find_links(settings: Settings, run_id: str | None = None) -> Links:
    """Returns the link to the runs, and those to one night if MLflow has it."""
    with open_experiment(settings) as experiment:
        page = f"{ui_address(settings)}/#/experiments/{experiment.id}/runs"
        links = Links(f"{page}?viewStateShareKey={_VIEW}&{_MODEL_TRAINING}")
        for record in experiment.tagged(RUN_TAG, run_id) if run_id else []:
            if "model" not in record.tags:
                run = f"{page}/{record.id}"
                report = f"{run}/artifacts/report.html"
                return Links(links.runs, f"{run}?{_MODEL_TRAINING}", f"{report}?{_MODEL_TRAINING}")
        return links


def prepare_view(settings: Settings) -> None:
    """Makes the experiment and its view, so that the link works before the first night."""
    with open_experiment(settings) as experiment:
        save_view(experiment, settings)
