"""Tells what the mentions depend on, without importing spaCy."""

import json
from importlib.metadata import version

from clintopics.schemas.roles import Affects
from clintopics.schemas.settings import PhrasesSettings, Settings
from clintopics.tasks import versions
from clintopics.tasks.config.options import options, values_affecting
from clintopics.tasks.phrases.model_folder import model_folder
from clintopics.tasks.phrases.user_lexicons import lexicon_files
from clintopics.tasks.workspace.digests import digest, file_digest, files_digest

BUILT_IN = "built-in lexicon and rules"


def resource_versions(settings: PhrasesSettings) -> dict[str, str]:
    """Returns the version or hash of each lexicon and pipeline, for the manifest."""
    if not settings.enabled:
        return {}
    used = {BUILT_IN: versions.LEXICON, "scispacy": version("scispacy")}
    for name in settings.lexicons:
        for file in lexicon_files(name):
            used[str(file)] = file_digest(file)
    if settings.model:
        meta = json.loads((model_folder(settings.model) / "meta.json").read_bytes())
        used[settings.model] = f"{meta['lang']}_{meta['name']} {meta['version']}"
    return used


def phrases_key(settings: Settings) -> str:
    """Returns a digest of all that decides a note's mentions."""
    if not settings.phrases.enabled:
        return "off"
    parts = [versions.PHRASES, version("spacy"), *resource_versions(settings.phrases).values()]
    # A setting at its default adds nothing, so that adding a setting keeps the stored keys.
    for key, value in values_affecting(settings, Affects.PHRASES).items():
        option = options()[key]
        if value != option.default and not option.role.path:
            parts += value if isinstance(value, list) else [f"{key}={value}"]
    if settings.phrases.model:
        parts.append(files_digest([model_folder(settings.phrases.model)]))
    return digest(*parts)
