"""The flow `clintopics-compare`, which the deployment `compare-settings` runs.

check ─┬─ corpus ─┬─ trial ─┬─ summarise ─ track
       │          └─ trial ─┤
       └─ corpus ─── trial ─┘
"""

from functools import partial
from typing import Any

from prefect import flow

from clintopics.flows.parameters import load_flow_settings, named
from clintopics.tasks.checks import check_settings
from clintopics.tasks.compare.grid import plan_trials, share_corpora
from clintopics.tasks.compare.summary import write_summary
from clintopics.tasks.compare.trials import build_shared_corpus, comparison_folder, run_trial
from clintopics.tasks.execution.runtime import can_train_side_by_side
from clintopics.tasks.prefect_tasks import as_task
from clintopics.tasks.tracking.comparisons import track_comparison
from clintopics.tasks.workspace.run_folder import RunFolder


@flow(name="clintopics-compare", flow_run_name=named("compare"), persist_result=False)
def compare(
    grid: dict[str, list[Any]], config: str | None = None, overrides: dict[str, Any] | None = None
) -> str:
    """Trains and scores every combination, and returns the folder of the table and the plot.

    Args:
        grid: The values of each setting, such as {"tpm.topics": [25, 50], "seed": [0, 1]}.
        config: The absolute path of a settings file.
        overrides: Settings that win over the file's.
    """
    base = overrides or {}
    trials = plan_trials(grid, lambda choices: load_flow_settings(config, base | choices))
    settings = trials[0].settings
    check = as_task("check", partial(check_settings, training=True), settings)
    corpus = as_task("corpus", build_shared_corpus, settings)
    tasks = {
        one.name: as_task("trial", run_trial, settings, retried=True, run_name=one.name)
        for one in trials
    }
    summarise = as_task("summarise", write_summary, settings, retried=True)
    track = as_task("track", track_comparison, settings, retried=True)

    check(settings)
    with comparison_folder(settings) as folder:
        corpora: dict[str, RunFolder] = {}
        for group in share_corpora(trials):
            corpora |= dict.fromkeys([one.name for one in group], corpus(folder, group))

        if all(can_train_side_by_side(one.settings) for one in trials):
            futures = [tasks[one.name].submit(folder, corpora[one.name], one) for one in trials]
            results = [future.result() for future in futures]
        else:
            results = [tasks[one.name](folder, corpora[one.name], one) for one in trials]

        summary = summarise(folder, trials, results)
        track(summary, trials, results)
        return str(summary)
