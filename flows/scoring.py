"""The flow `clintopics-score`, which the deployment `score-notes` runs."""

from typing import Any

from prefect import flow

from clintopics.flows.parameters import absolute_path, load_flow_settings, named
from clintopics.tasks.prefect_tasks import as_task
from clintopics.tasks.scoring.output import score_to_folder


@flow(name="clintopics-score", flow_run_name=named("score"), persist_result=False)
def score_notes(
    inputs: list[str],
    output: str,
    audit: str | None = None,
    config: str | None = None,
    overrides: dict[str, Any] | None = None,
) -> dict[str, int]:
    """Applies the current run to new notes. Returns the counts of records, notes and rejections.

    Args:
        inputs: Files, folders or globs. Prefect stores their names.
        output: The absolute path of the folder for the tables.
        audit: A categorical field whose recorded values to check.
        config: The absolute path of a settings file.
        overrides: Settings that win over the file's.
    """
    overrides = (overrides or {}) | {"input.paths": inputs}
    settings = load_flow_settings(config, overrides, new_notes=True)
    folder = absolute_path("output", output)

    def count_scored() -> dict[str, int]:
        """Returns the counts alone, since the audit holds note ids."""
        return score_to_folder(settings, folder, audit).counts

    counts: dict[str, int] = as_task("score", count_scored, settings, retried=True)()
    return counts
