"""Makes a record of a FHIR R4 DocumentReference or DiagnosticReport.

An attachment's `url` is followed only to a Binary in the same Bundle. Nothing is ever fetched.
"""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from clintopics.tasks.ingest.documents.markup import (
    READABLE,
    UnreadableError,
    media_type,
    text_of_attachment,
)

Json = dict[str, Any]
Record = tuple[Json, str | None]  # the cells, and the reason to reject them

TEXT = "attachment"  # the column of the text

_DRAFTS = ("preliminary", "partial", "registered")
_NO_NOTE = "other_resource_type"


def is_resource(value: Any) -> bool:
    """Returns whether a JSON value is a resource, or a Bundle's entry with one."""
    if not isinstance(value, dict):
        return False
    return "resourceType" in value or ("resource" in value and _is_entry(value))


def records(values: Iterable[Json]) -> Iterator[Record]:
    """Yields a record for each resource."""
    for are_entries, group in groupby(values, _is_entry):
        if are_entries:
            yield from _entry_records(group)
        else:
            for resource in group:
                yield from _resource_records(resource, {})


def _is_entry(value: Any) -> bool:
    return _at(value, "resource", "resourceType") is not None


def _entry_records(entries: Iterable[Any]) -> Iterator[Record]:
    """Yields the entries' records in order. From the first that needs a Binary, they must wait."""
    binaries: dict[str, Json] = {}
    waiting: list[Json] = []
    for entry in entries:
        resource = entry["resource"] if _is_entry(entry) else {"resourceType": None}
        if resource["resourceType"] == "Binary":
            if media_type(resource.get("contentType"))[0] not in READABLE:
                resource["data"] = "..."  # it will not be read, and may be huge
            names = [resource.get("id"), _target({"reference": entry.get("fullUrl")})]
            binaries |= {str(name): resource for name in names if name}
        needs_binary = any(not found.get("data") for found in _attachments(resource))
        if waiting or needs_binary:
            waiting.append(resource)
        else:
            yield from _resource_records(resource, binaries)
    for resource in waiting:
        yield from _resource_records(resource, binaries)


def _resource_records(resource: Json, binaries: dict[str, Json]) -> Iterator[Record]:
    kind = resource["resourceType"]
    if kind == "Bundle" and _list(resource.get("entry")):
        yield from _entry_records(resource["entry"])
    elif kind in ("DocumentReference", "DiagnosticReport"):
        contained = {f"#{_at(inner, 'id')}": inner for inner in _list(resource.get("contained"))}
        yield _record(resource, ChainMap(contained, binaries))
    else:
        yield {"resourceType": kind}, _NO_NOTE


def _record(resource: Json, binaries: Mapping[str, Json]) -> Record:
    links = [link for link in _list(resource.get("relatesTo")) if _at(link, "code") == "replaces"]
    dates = [
        resource.get("date"),
        _at(resource, "context", "period", "start"),
        resource.get("effectiveDateTime"),
        _at(resource, "effectivePeriod", "start"),
        resource.get("issued"),
    ]
    statuses = [resource.get("status"), resource.get("docStatus")]
    cells = {name: resource.get(name) for name in ("resourceType", "id", "status", "docStatus")}
    cells |= {
        "type": _concept(resource.get("type") or resource.get("code")),
        "category": [_concept(concept) for concept in _list(resource.get("category"))],
        "subject": _target(resource.get("subject")),
        "encounter": _target(_at(resource, "context", "encounter", 0) or resource.get("encounter")),
        "date": next(filter(None, dates), None),
        "replaces": "\n".join(str(_target(link.get("target"))) for link in links) or None,
        "draft": any(status in _DRAFTS for status in statuses) or None,
        TEXT: None,
        **_version(resource),
    }
    attachments = [
        found if found.get("data") else binaries.get(str(_target({"reference": found.get("url")})))
        for found in _attachments(resource)
    ]
    try:
        return cells | {TEXT: _text([found for found in attachments if _at(found, "data")])}, None
    except UnreadableError as error:
        if resource.get("conclusion"):
            return cells | {TEXT: resource["conclusion"]}, None
        has_only_results = resource["resourceType"] == "DiagnosticReport" and not attachments
        return cells, _NO_NOTE if has_only_results else error.reason


def _version(resource: Json) -> Json:
    """Returns the cells by which the latest of a resource's versions is found."""
    number = str(_at(resource, "meta", "versionId"))
    revision = number if number.isdecimal() else _at(resource, "meta", "lastUpdated")
    if not revision or not resource.get("id"):
        return {"revision": None, "document": None}
    is_report = resource["resourceType"] == "DiagnosticReport"  # each type has its own ids
    return {"revision": revision, "document": f"{resource['id']}{' report' * is_report}"}


def _attachments(resource: Json) -> list[Json]:
    found = [_at(content, "attachment") for content in _list(resource.get("content"))]
    found += _list(resource.get("presentedForm"))
    return [attachment for attachment in found if isinstance(attachment, dict)]


def _text(attachments: list[Any]) -> str:
    """Returns the text of the attachments of the most readable type.

    Attachments of different types are one document in several forms; of one type, its parts.
    """
    for wanted in READABLE:
        parts = [one for one in attachments if media_type(one.get("contentType"))[0] == wanted]
        if parts:
            return "\n\n".join(text_of_attachment(p["data"], p.get("contentType")) for p in parts)
    raise UnreadableError("attachment_is_not_text" if attachments else "attachment_has_no_data")


def _concept(concept: Any) -> Any:
    coding = _at(concept, "coding", 0)
    return _at(coding, "display") or _at(concept, "text") or _at(coding, "code")


def _target(reference: Any) -> Any:
    """Returns the id, whether the reference is relative, absolute or of one version."""
    address = _at(reference, "reference")
    if not isinstance(address, str):
        return _at(reference, "identifier", "value")
    return re.sub(r"/_history/.*", "", address).removeprefix("urn:uuid:").rpartition("/")[2]


def _at(value: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(step, int):
            value = value[step] if len(_list(value)) > step else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
