"""Reads new notes as the run read its own, as far as they have the same columns."""

from typing import Any

from clintopics.schemas.errors import InputError
from clintopics.schemas.manifest import Manifest
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.layout import find_layout

_ROLES = ("text", "id", "patient", "date", "line", "version")


def input_for(manifest: Manifest, trained: InputSettings, given: InputSettings) -> InputSettings:
    """What is `given` wins over how the run was `trained`, and the run decides the metadata."""
    chosen = given.model_fields_set - {"metadata", "kinds", "split"}
    own = {key: getattr(given, key) for key in chosen if getattr(given, key) not in (None, [])}
    base = trained.model_copy(update=own | {"split": "", "max_rejected": 1.0})
    wanted: dict[str, Any] = {
        role: getattr(base, role) if getattr(base, role) is not None else manifest.columns.get(role)
        for role in _ROLES
    }

    def settings(roles: dict[str, Any], fields: list[str]) -> InputSettings:
        kinds = {name: manifest.metadata[name] for name in fields}
        return base.model_copy(update=roles | {"metadata": fields, "kinds": kinds})

    if _readable(whole := settings(wanted, list(manifest.metadata))):
        return whole
    roles: dict[str, Any] = dict.fromkeys(_ROLES, "")
    for role in _ROLES:  # under the run's name, or else as detected
        names = (
            name for name in (wanted[role], None) if _readable(settings(roles | {role: name}, []))
        )
        roles[role] = next(names, "")
        if role == "text" and roles[role] == "":
            find_layout(settings(roles | {role: wanted[role]}, []))  # raises, and says why
    fields = [name for name in manifest.metadata if _readable(settings(roles, [name]))]
    return settings(roles, fields)


def _readable(settings: InputSettings) -> bool:
    try:
        find_layout(settings)
    except InputError:
        return False
    return True
