"""What a run says of itself in manifest.json. It holds no text, note ids or patient ids."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel

from clintopics.schemas.settings import FieldKind

FORMAT_VERSION = 1

Status = Literal["promoted", "held_back", "partial"]


class Fingerprint(BaseModel):
    """One input, and the hash of its content."""

    path: str
    sha256: str


class ModelSummary(BaseModel):
    """How one model was trained, and how well it scored."""

    topics: int
    device: str
    metrics: dict[str, float] = {}
    comparison_keys: dict[str, str] = {}  # by metric; two scores compare if their keys are equal
    curves: dict[str, list[tuple[int, float]]] = {}  # by name: (sweep or epoch, value)
    start: Literal["cold", "warm"] = "cold"
    cold_since: datetime | None = None  # when the chain of warm starts began
    warm_starts: int = 0  # since then
    topic_ids: list[int] = []  # of the saved model's topics, in its order
    next_topic_id: int = 0
    seeded: dict[str, int] = {}  # the id of each topic of `tpm.seeds`, by its name


class TrainingStatus(BaseModel):
    """How far a model's training has come. It exists only while the run is being built."""

    started: datetime
    share: float = 0.0  # from 0 to 1
    remark: str = ""  # such as "epoch 2"
    curves: dict[str, list[tuple[int, float]]] = {}


class ManifestUpdate(BaseModel):
    """The part of a manifest that the stages write. Each sets its own fields.

    Updates are merged in order: lists grow, dictionaries gain keys, and other values are replaced.
    """

    # Set before the stages
    parent_run_id: str | None = None  # the run that was current when this one began
    cold: bool | None = None  # whether a cold start was asked for
    purge: bool | None = None
    fingerprint: str | None = None  # of the notes and of all else that decides the tables
    # Set by the text stages
    recipes: dict[str, str] = {}  # each stage's key: a digest of its version, settings and files
    reading_version: str | None = None
    inputs: list[Fingerprint] = []
    exports: list[str] = []
    shifted_dates: bool | None = None
    columns: dict[str, str | None] = {}  # by role, such as text or patient
    metadata: dict[str, FieldKind] = {}
    counts: dict[str, int] = {}
    rejections: dict[str, int] = {}  # by reason
    resources: dict[str, str] = {}  # the version of each lexicon and pipeline
    suggested_stopwords: list[str] = []
    corpus_fingerprint: str | None = None
    # Set by train and evaluate
    models: dict[str, ModelSummary] = {}
    # Set by signals
    last_day: date | None = None  # on which the notes end
    baseline: bool | None = None  # whether no earlier run has signals, so that none is new
    uncounted_terms: list[str] = []  # of signals.watch, which are no medical phrases
    # Set by check-input and the gate
    objections: list[str] = []  # why the run is held back, and last how to accept it
    rolled_back: bool | None = None  # whether a rollback was among the reasons
    remarks: list[str] = []  # what else they found or skipped
    unusual: dict[str, float] = {}  # each unusual trait of the new notes, and its share
    drift: dict[str, float] = {}
    # Set by any stage
    seconds: dict[str, float] = {}
    warnings: list[str] = []


class Manifest(ManifestUpdate):
    """The content of manifest.json: all updates, and what publishing adds."""

    format_version: int = FORMAT_VERSION
    reading_version: str | None = "1"  # the first release recorded none
    run_id: str
    status: Status
    synthetic: bool
    started: datetime
    finished: datetime
    settings: dict[str, Any]  # with the private ones masked
    versions: dict[str, str]  # of Python and the main packages
