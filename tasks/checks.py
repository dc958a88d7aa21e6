"""Finds what is wrong with the settings and the input before the long stages start."""

from clintopics.schemas.errors import SettingsError, suggest
from clintopics.schemas.settings import Settings
from clintopics.tasks.execution.runtime import check_device
from clintopics.tasks.ingest.layout import find_layout
from clintopics.tasks.phrases.model_folder import model_folder
from clintopics.tasks.phrases.rules import read_rules
from clintopics.tasks.phrases.user_lexicons import check_lexicon
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.layout import Workspace


def check_quickly(settings: Settings) -> None:
    """What can be told in a moment, and so before Prefect is even imported."""
    find_layout(settings.input, settings.workspace)
    check_resources(settings)
    if not settings.cluster:  # whose workers are asked instead
        check_device(settings)
    Workspace(settings.workspace).private_folder("staging")


def check_purge(until: str | None, *, cold: bool, purge: bool) -> None:
    if purge and (until or not cold):
        raise SettingsError("A purge needs a whole cold run: use --cold --purge, without --until.")


def check_resources(settings: Settings) -> None:
    """The files and names that cleaning and phrases are given."""
    WordFinder(settings.clean)
    for name in settings.phrases.lexicons:
        check_lexicon(name)
    if settings.phrases.enabled and settings.phrases.model:
        model_folder(settings.phrases.model)
    sections = [*read_rules("sections")["sections"], "other"]
    for name in settings.phrases.skip_sections:
        if name not in sections:
            raise SettingsError(
                f"phrases.skip_sections names {name!r}.{suggest(name, sections)} "
                f"The sections are: {', '.join(sections)}."
            )
