"""The flow `clintopics`.

notes ─ ingest ─ clean ─ phrases ─ corpus ─┬─ train TPM ──── evaluate ─┬─ publish
                                           └─ train MeTRNN ─ evaluate ─┘
"""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.futures import wait

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.loading import load_settings
from clintopics.schemas.settings import TextStage
from clintopics.schemas.workspace import Workspace
from clintopics.tasks import orchestration as tasks


@flow(name="clintopics", persist_result=False)
def pipeline(
    config: str | None = None,
    overrides: dict[str, Any] | None = None,
    until: TextStage | None = None,
) -> str:
    """Turns clinical notes into topic and language models, and returns the run's folder.

    Args:
        config: The absolute path of a settings file.
        overrides: Settings that win over the file's, such as {"tpm.topics": 30}.
        until: Stop after this stage.
    """
    file = None if config is None else Path(config)
    if file and not file.is_absolute():
        raise SettingsError(f"The parameter config must be an absolute path, not {config!r}.")
    settings = load_settings(file, overrides, overrides_folder=file and file.parent)
    tasks.check(settings, training=until is None)

    with Workspace(settings.workspace).new_run() as run:
        for stage in (tasks.ingest, tasks.clean, tasks.phrases, tasks.corpus):
            run = stage(run, settings)
            if stage.name == until:
                return str(tasks.publish([run], settings, partial=True).path)
        # Prefect knows a result by its address in memory, so each is kept until the end.
        trained: list[Any] = []
        evaluated: list[Any] = []
        for model in settings.models:
            train, evaluate = (
                t.with_options(name=f"{t.name}-{model}") for t in (tasks.train, tasks.evaluate)
            )
            if settings.cluster:  # the models go to different workers at once
                trained.append(train.submit(run, settings, model))
                evaluated.append(evaluate.submit(trained[-1], settings, model))
            else:
                trained.append(train(run, settings, model))
                evaluated.append(evaluate(trained[-1], settings, model))
        if settings.cluster:
            wait(evaluated)
            evaluated = [future.result() for future in evaluated]
        return str(tasks.publish(evaluated, settings).path)
