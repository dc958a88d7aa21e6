"""What the mentions depend on, told without importing spaCy."""

import json
from importlib.metadata import version

from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks import versions
from clintopics.tasks.phrases.model_folder import model_folder
from clintopics.tasks.phrases.user_lexicons import lexicon_files
from clintopics.tasks.workspace.digests import digest, file_digest, files_digest

BUILT_IN = "built-in lexicon and rules"


def resources(settings: PhrasesSettings) -> dict[str, str]:
    """For the manifest."""
    if not settings.enabled:
        return {}
    used = {BUILT_IN: versions.LEXICON, "scispacy": version("scispacy")}
    for name in settings.lexicons:
        used |= {str(path): file_digest(path) for path in lexicon_files(name)}
    if settings.model:
        meta = json.loads((model_folder(settings.model) / "meta.json").read_bytes())
        used[settings.model] = f"{meta['lang']}_{meta['name']} {meta['version']}"
    return used


def recipe(settings: PhrasesSettings, placeholders: list[str]) -> str:
    """Of cleaning, only the blanking of placeholders bears on the mentions."""
    if not settings.enabled:
        return "off"
    model = [files_digest([model_folder(settings.model)])] if settings.model else []
    own = (*resources(settings).values(), *placeholders)
    return digest(versions.PHRASES, version("spacy"), *own, *model)
