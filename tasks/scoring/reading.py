"""Reads new notes as the run read its own, as far as they have the same columns."""

from typing import Any

import pyarrow as pa

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import InputSettings, Settings
from clintopics.tasks.bundle import Bundle
from clintopics.tasks.execution.progress import log
from clintopics.tasks.ingest.layout import find_layout, open_notes
from clintopics.tasks.ingest.reading import Reading

_ROLES = ("text", "id", "patient", "date", "line", "version")
_DECIDED_BY_THE_RUN = {"metadata", "kinds", "split"}
_NO_COLUMN = ""
_DETECT = None


def open_new_notes(bundle: Bundle, settings: Settings, frame: pa.Table | None) -> Reading:
    """Opens the frame, or else `settings.input.paths`.

    Each column is looked for under the name that the user gives, then under the run's name, and
    then detected. A metadata field that the notes lack is left out.
    """
    base = _merge(bundle.preprocessing.input, settings.input)
    kinds = bundle.manifest.metadata

    def with_columns(roles: dict[str, Any], fields: list[str]) -> InputSettings:
        metadata = {"metadata": fields, "kinds": {name: kinds[name] for name in fields}}
        return base.model_copy(update=roles | metadata)

    def check(reading: InputSettings) -> None:
        find_layout(open_notes(reading, frame=frame), reading)

    def is_readable(roles: dict[str, Any], fields: list[str]) -> bool:
        try:
            check(with_columns(roles, fields))
        except InputError:
            return False
        return True

    wanted = {role: getattr(base, role) for role in _ROLES}
    for role, name in wanted.items():
        if name is _DETECT:
            wanted[role] = bundle.manifest.columns.get(role)

    roles = wanted
    fields = list(kinds)
    if not is_readable(roles, fields):
        roles = dict.fromkeys(_ROLES, _NO_COLUMN)
        for role in _ROLES:
            for name in (wanted[role], _DETECT):
                if is_readable(roles | {role: name}, []):
                    roles[role] = name
                    break
            if roles["text"] == _NO_COLUMN:  # raises, and says why the text cannot be found
                check(with_columns(roles | {"text": wanted["text"]}, []))
        fields = [name for name in kinds if is_readable(roles, [name])]
    if len(base.text_columns) > 1 and roles["text"] != wanted["text"]:
        log.warning(
            "Warning: the run read the text columns %s, and these notes lack some. Only one column "
            "is read. Name those that they have with --set input.text=...",
            ", ".join(base.text_columns),
        )
    return Reading(with_columns(roles, fields), settings.workspace, batch=True, frame=frame)


def _merge(trained: InputSettings, given: InputSettings) -> InputSettings:
    """Returns the run's input settings, overridden by those that the user gave."""
    update = {}
    for key in given.model_fields_set - _DECIDED_BY_THE_RUN:
        if getattr(given, key) not in (None, []):
            update[key] = getattr(given, key)
    # New notes have no split, and however many are rejected, the rest are scored.
    return trained.model_copy(update=update | {"split": _NO_COLUMN, "max_rejected": 1.0})
