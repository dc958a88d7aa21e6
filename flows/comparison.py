"""The flow `clintopics-compare`."""

from typing import Any

from prefect import flow

from clintopics.flows.parameters import settings_of
from clintopics.tasks import prefect_tasks as tasks
from clintopics.tasks.compare.cells import comparing, text_settings
from clintopics.tasks.compare.grid import cells_of


@flow(name="clintopics-compare", persist_result=False)
def compare(
    grid: dict[str, list[Any]], config: str | None = None, overrides: dict[str, Any] | None = None
) -> str:
    """Trains and scores every combination, and returns the folder of the table and the plot.

    Args:
        grid: The values of each setting, such as {"tpm.topics": [25, 50], "seed": [0, 1]}.
        config: The absolute path of a settings file.
        overrides: Settings that win over the file's.
    """
    cells = cells_of(grid, lambda choices: settings_of(config, (overrides or {}) | choices))
    settings = cells[0].settings
    tasks.check(settings, training=True)

    with comparing(settings) as folder:
        corpora = {
            text: tasks.compared_corpus(folder, [c for c in cells if text_settings(c) == text])
            for text in dict.fromkeys(map(text_settings, cells))
        }
        step = tasks.persistent(tasks.compared_model, settings)
        jobs = [(folder, corpora[text_settings(cell)], cell) for cell in cells]
        if settings.cluster and not any(cell.settings.trains_in_groups() for cell in cells):
            outcomes = [future.result() for future in [step.submit(*job) for job in jobs]]
        else:
            outcomes = [step(*job) for job in jobs]
        return str(tasks.persistent(tasks.comparison, settings)(folder, cells, outcomes))
