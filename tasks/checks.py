"""The stage `check`: finds what is wrong with the settings and the input before the long stages."""

from collections.abc import Callable
from functools import partial

from clintopics.schemas.errors import ClintopicsError, SettingsError, did_you_mean
from clintopics.schemas.settings import Settings
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.execution.runtime import check_device
from clintopics.tasks.execution.workers import check_cluster
from clintopics.tasks.ingest.layout import check_layout
from clintopics.tasks.phrases.model_folder import model_folder
from clintopics.tasks.phrases.rules import read_rules
from clintopics.tasks.phrases.user_lexicons import check_lexicon
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.workspace import Workspace


def check(context: RunContext) -> None:
    """Checks all that this run will need."""
    check_settings(context.settings, training=context.until is None)


def check_settings(settings: Settings, *, training: bool) -> None:
    """Checks the input, files and cluster; and for `training`, MLflow and the reference corpus.

    A server that does not answer gets only a warning, and another chance when it is needed.
    """
    checks: list[Callable[[Settings], None]] = [check_quickly, check_cluster]
    if training:
        checks += [_check_mlflow, _check_reference]
    for one_check in checks:
        try:
            redact_errors("check", partial(one_check, settings), settings.workspace)
        except ClintopicsError as error:
            if not error.transient:
                raise
            log.warning("Warning: %s", error)


def check_quickly(settings: Settings) -> None:
    """Checks what can be told in a moment, and so before Prefect is even imported."""
    check_layout(settings.input, settings.workspace)
    check_resources(settings)
    if not settings.cluster:  # whose workers are asked instead
        check_device(settings)
    workspace = Workspace(settings.workspace)
    workspace.private_folder("staging")
    if not workspace.is_writable():
        raise SettingsError(
            f"The workspace {workspace.path} is read-only. Make it writable for this user, or "
            "choose another folder with --workspace."
        )


def check_purge(until: str | None, *, cold: bool, purge: bool) -> None:
    """Refuses a purge that is not part of a whole cold run."""
    if purge and (until or not cold):
        raise SettingsError("A purge needs a whole cold run: use --cold --purge, without --until.")


def check_resources(settings: Settings) -> None:
    """Checks the stop lists, lexicons, pipeline and section names that the settings give."""
    WordFinder(settings.clean)  # reads the stop lists
    for name in settings.phrases.lexicons:
        check_lexicon(name)
    if settings.phrases.enabled and settings.phrases.model:
        model_folder(settings.phrases.model)
    sections = [*read_rules("sections")["sections"], "other"]
    for name in settings.phrases.skip_sections:
        if name not in sections:
            raise SettingsError(
                f"phrases.skip_sections names {name!r}.{did_you_mean(name, sections)} "
                f"The sections are: {', '.join(sections)}."
            )


def _check_mlflow(settings: Settings) -> None:
    from clintopics.tasks.tracking.store import check_store  # MLflow takes seconds to import

    check_store(settings)


def _check_reference(settings: Settings) -> None:
    from clintopics.tasks.evaluate.coherence import open_reference  # so does numba

    if settings.evaluate.reference:
        open_reference(settings.evaluate.reference)
