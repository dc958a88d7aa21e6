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
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import ModelName, Settings, TextStage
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
        return str(tasks.publish(_evaluated_models(run, settings), settings).path)


def _evaluated_models(run: RunFolder, settings: Settings) -> list[RunFolder]:
    """On a cluster all at once; here in turn, as each uses every core."""
    pairs: list[tuple[Any, Any, ModelName]] = [
        (
            tasks.train.with_options(name=f"train-{model}"),
            tasks.evaluate.with_options(name=f"evaluate-{model}"),
            model,
        )
        for model in settings.models
    ]
    if not settings.cluster or settings.trains_in_groups():  # which need their workers free
        return [score(train(run, settings, name), settings, name) for train, score, name in pairs]
    trained = [train.submit(run, settings, name) for train, _, name in pairs]
    scored = [
        score.submit(fit, settings, name)
        for fit, (_, score, name) in zip(trained, pairs, strict=True)
    ]
    wait(scored)
    return [future.result() for future in [*trained, *scored]][len(trained) :]  # the cause first
