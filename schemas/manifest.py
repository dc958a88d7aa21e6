"""What a run says of itself in manifest.json. It holds no text, note ids or patient ids."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from clintopics.schemas.settings import FieldKind

FORMAT_VERSION = 1

Status = Literal["promoted", "held_back", "partial"]


class Fingerprint(BaseModel):
    path: str
    sha256: str


class ModelSummary(BaseModel):
    topics: int
    device: str
    metrics: dict[str, float] = {}
    comparison_keys: dict[str, str] = {}  # by metric
    curves: dict[str, list[tuple[int, float]]] = {}  # by name: (sweep or epoch, value)
    start: Literal["cold", "warm"] = "cold"
    cold_since: datetime | None = None  # when the chain of warm starts began
    warm_starts: int = 0  # since then
    topic_ids: list[int] = []  # of the saved model's topics, in its order
    next_topic_id: int = 0


class ManifestUpdate(BaseModel):
    """What stages report. Each fills in its own part, and the parts are merged."""

    parent_run_id: str | None = None  # the run that was current when this one began
    cold: bool | None = None  # whether a cold start was asked for
    purge: bool | None = None
    fingerprint: str | None = None  # of the notes and of all else that decides the tables
    recipes: dict[str, str] = {}  # by text stage: a digest of its code, settings and resources
    inputs: list[Fingerprint] = []
    exports: list[str] = []
    shifted_dates: bool | None = None
    columns: dict[str, str | None] = {}
    metadata: dict[str, FieldKind] = {}
    counts: dict[str, int] = {}
    rejections: dict[str, int] = {}
    resources: dict[str, str] = {}
    suggested_stopwords: list[str] = []
    corpus_fingerprint: str | None = None
    models: dict[str, ModelSummary] = {}
    objections: list[str] = []  # why the gate held it back
    rolled_back: bool | None = None  # whether a rollback was among the reasons
    remarks: list[str] = []  # what else the gate found or skipped
    drift: dict[str, float] = {}
    seconds: dict[str, float] = {}
    warnings: list[str] = []

    def merged(self, later: "ManifestUpdate") -> "ManifestUpdate":
        values = dict(self)
        for name, value in later:
            if isinstance(value, dict):
                values[name] = values[name] | value
            elif isinstance(value, list):
                values[name] = values[name] + value
            elif value is not None:
                values[name] = value
        return ManifestUpdate(**values)


class Manifest(ManifestUpdate):
    format_version: int = FORMAT_VERSION
    run_id: str
    status: Status
    synthetic: bool
    started: datetime
    finished: datetime
    settings: dict[str, Any]
    versions: dict[str, str]
