"""The flow `clintopics-score`."""

from typing import Any

from prefect import flow

from clintopics.flows.parameters import absolute, settings_of
from clintopics.tasks import prefect_tasks as tasks


@flow(name="clintopics-score", persist_result=False)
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
    settings = settings_of(config, (overrides or {}) | {"input.paths": inputs}, new_notes=True)
    counts: dict[str, int] = tasks.persistent(tasks.score, settings)(
        settings, absolute("output", output), audit
    )
    return counts
