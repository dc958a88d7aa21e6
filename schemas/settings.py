"""The tree of settings. docs/settings.md and `clintopics init` show these descriptions."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from clintopics.models import hyperparameters as hyper

ModelName = Literal["tpm", "metrnn", "lda", "topmine", "tng", "prodlda", "rnn", "crnn", "topicrnn"]
TextStage = Literal["ingest", "clean", "phrases", "corpus"]
FieldKind = Literal["categorical", "multi-label", "numeric", "vector"]
Context = Literal["negated", "uncertain", "historical", "relative"]
InputFormat = Literal["csv", "json", "jsonl", "parquet", "excel", "sqlite", "xml", "text"]

CONTEXTS: tuple[str, ...] = get_args(Context)
BUILT_IN_STOP_LISTS = ("english", "clinical")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


Names = Annotated[list[str], BeforeValidator(_listed), AfterValidator(_distinct)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Join(Section):
    """A side table, whose `columns` become metadata of the notes that share its key."""

    path: str | None = None  # by default the notes' own database or workbook
    table: str | None = None
    query: str | None = None
    on: Annotated[Names, Field(min_length=1)]
    key: Names = []  # the side table's names for `on`, where they differ
    columns: Annotated[Names, Field(min_length=1)]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.key and len(self.key) != len(self.on):
            raise ValueError("`key` needs as many columns as `on`")
        if not (self.path or self.table or self.query):
            raise ValueError("give the side table's `path`, `table` or `query`")
        return self


class InputSettings(Section):
    paths: Names = Field(
        [], description="Files, folders, globs or postgresql://USER@HOST/DB: the whole corpus"
    )
    format: InputFormat | None = Field(None, description="By default told from the file's name")
    query: str | None = Field(None, description="The SELECT statement that reads a database")
    table: str | None = Field(
        None, description="The sheet, database table or JSON key that holds the notes"
    )
    exports: bool = Field(True, description="Recognise known exports by their columns")
    encoding: str | None = Field(None, description="By default UTF-8, UTF-16 or Windows-1252")
    separator: str | None = Field(
        None, min_length=1, max_length=1, description="Of CSV files; by default the header's"
    )
    quoting: Literal["doubled", "backslash", "none"] = Field(
        "doubled", description="How a CSV file writes a quote in a cell: doubled, backslash or none"
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark; by default decided from the whole column"
    )
    text: str | None = Field(None, description="Column of the note's text; detected by name")
    id: str | None = Field(None, description='Column of note ids; detected by name, "" for none')
    patient: str | None = Field(
        None, description='Column of patient ids; detected by name, "" for none'
    )
    date: str | None = Field(None, description='Column of dates; detected by name, "" for none')
    date_format: str | None = Field(
        None, description="Such as %d/%m/%Y; by default decided from the whole column"
    )
    split: str | None = Field(None, description="Column that says train, valid or test")
    line: str | None = Field(None, description="Column that numbers the rows of a cut note")
    version: str | None = Field(None, description="Column whose highest value is a note's latest")
    line_joiner: str = Field("", description="What goes between the rows of a cut note")
    metadata: Names | None = Field(
        None, description="Columns to condition on; by default those that suit a known export"
    )
    joins: Annotated[list[Join], BeforeValidator(_listed)] = Field(
        [], description='Side tables: [{path = "dx.csv", on = "visit_id", columns = ["code"]}]'
    )
    kinds: dict[str, FieldKind] = Field(
        {}, description="A metadata column's kind, where the detected one is wrong"
    )
    label_separators: str = Field("|;", description="Characters between the labels of one cell")
    merge_labels: bool | None = Field(
        None, description="Give identical texts all of each other's labels; on for MTSamples"
    )
    max_rejected: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Share of unusable records that stops a run; by default 0.2, and at least 10",
    )
    synthetic: bool = Field(False, description="Call the notes synthetic wherever they are shown")
    # Taken out of a database's address on loading. No dump or repr has it.
    password: SecretStr | None = Field(None, exclude=True, repr=False)

    def environment(self) -> dict[str, str]:
        """How the password reaches a flow without being written anywhere."""
        return {"PGPASSWORD": self.password.get_secret_value()} if self.password else {}

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError("name an encoding such as utf-8, utf-16 or cp1252") from None
        return name


class CleanSettings(Section):
    stem: bool = Field(True, description="Model stems, shown by their commonest spelling")
    stopwords: Names = Field(
        list(BUILT_IN_STOP_LISTS),
        description="Stop lists: english, clinical, or files of words",
    )
    placeholders: Names = Field(
        [], description="Regular expressions for de-identification marks beyond the built-in ones"
    )

    @field_validator("placeholders")
    @classmethod
    def _compilable(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"not a regular expression ({error})") from None
        return patterns


class PhrasesSettings(Section):
    enabled: bool = Field(True, description="Find medical phrases; without them all are words")
    model: str | None = Field(
        None, description="A scispaCy or spaCy pipeline, by name or path, whose entities are added"
    )
    lexicons: Names = Field([], description="Your own dictionaries; they win over the built-in one")
    mark_negated: bool = Field(
        True, description='A negated mention is a word of its own, shown as "no chest pain"'
    )
    skip_sections: Names = Field([], description="Sections whose words are not modelled")
    skip_contexts: Annotated[list[Context], BeforeValidator(_listed)] = Field(
        [], description="Leave out mentions that are negated, uncertain, historical or relative"
    )


class CorpusSettings(Section):
    max_words: int = Field(20_000, ge=2, description="Size of the vocabulary, <unk> included")
    deduplicate: bool = Field(True, description="Model identical texts once")
    drop_templates: bool = Field(True, description="Leave out wording that many patients share")
    template_patients: int | None = Field(
        None,
        ge=2,
        description="Patients who make it a template; by default 1 in 1,000, at least 20",
    )
    drop_copied: bool = Field(True, description="Leave out text from the patient's earlier notes")
    max_levels: int = Field(
        500, ge=1, description="A field's commonest values that are modelled; the rest are pooled"
    )
    min_patients: int = Field(
        5,
        ge=1,
        description="Patients (else distinct notes) that a word, phrase or value must come from",
    )


class EvaluateSettings(Section):
    reference: str | None = Field(
        None,
        description="Parquet file or folder with a `words` column, for coherence; "
        "by default the train and valid notes",
    )
    terms: int = Field(30, ge=10, description="Terms kept in each list of a topic or value")


class InsightsSettings(Section):
    period: Literal["auto", "week", "month", "quarter", "year"] = Field(
        "auto", description="Of topic_trends; auto suits the span of the dates"
    )
    shifted_dates: bool | None = Field(
        None, description="Dates are shifted by patient, so there are no trends; on for MIMIC"
    )
    examples: int = Field(10, ge=1, description="Notes of each topic in topic_examples")


class NightlySettings(Section):
    warm: bool = Field(True, description="Start each model from the current run's")
    cold_days: float | None = Field(
        30, gt=0, description="Days after which a model is trained from scratch again"
    )
    same_topic: float = Field(
        0.5, gt=0, le=1, description="Similarity from which a topic keeps an earlier one's id"
    )
    keep_runs: int = Field(30, ge=0, description="Newest runs kept beside the current; 0 keeps all")
    retry_seconds: list[Annotated[float, Field(ge=0)]] = Field(
        [10, 60], max_length=50, description="The wait before each retry of a passing fault"
    )


class GateSettings(Section):
    enabled: bool = Field(True, description="Hold back a run that fails a check below")
    perplexity: float = Field(
        0.05, ge=0, description="Most rise of validation perplexity, as a share"
    )
    npmi: float = Field(0.05, ge=0, description="Most fall of NPMI, weighted by prevalence")
    diversity: float = Field(0.15, ge=0, description="Most fall of topic diversity")
    lost_notes: float = Field(0.2, ge=0, le=1, description="Most fall of the notes, as a share")
    surprise: float = Field(
        2.0, ge=1, description="Most perplexity of the new notes, in multiples of the usual"
    )
    outliers: float = Field(
        0.1,
        ge=0,
        le=1,
        description="Most share of new notes that far beyond the usual 95th percentile",
    )
    unknown_words: float = Field(
        0.5, ge=0, le=1, description="Most rise of the new notes' share of unknown words"
    )


class TrackingSettings(Section):
    experiment: str = Field(
        "clintopics", min_length=1, description="The MLflow experiment and model"
    )
    send_weights: bool = Field(
        False, description="Send a remote MLflow the weights, stop lists, lexicons and placeholders"
    )
    folder: Path = Field(
        Path(), description="Where mlflow.db lies when MLFLOW_TRACKING_URI is not set"
    )

    def uri(self) -> str:
        """Absolute, since servers and workers have working directories of their own."""
        given = os.environ.get("MLFLOW_TRACKING_URI")
        if file := self.database():
            return f"sqlite:///{file}"
        assert given
        return given if ":" in given or given == "databricks" else str(Path(given).absolute())

    def database(self) -> Path | None:
        """The store's file, if it is SQLite."""
        given = os.environ.get("MLFLOW_TRACKING_URI")
        if not given:
            return self.folder / "mlflow.db"
        return (
            Path(given.removeprefix("sqlite:///")).absolute()
            if given.startswith("sqlite:///")
            else None
        )


class Settings(Section):
    workspace: Path = Field(Path("workspace"), description="The folder that holds the runs")
    models: Annotated[list[ModelName], BeforeValidator(_listed), AfterValidator(_distinct)] = Field(
        ["tpm", "metrnn"],
        min_length=1,
        description="tpm, metrnn; the baselines lda, topmine, tng, prodlda, rnn, crnn, topicrnn",
    )
    device: str = Field(
        "auto",
        description="cpu, cuda, cuda:N, or auto: a GPU if there is one, for TPM from 5M words",
    )
    threads: int | None = Field(None, ge=1, description="By default every core available")
    cluster: str | None = Field(
        None, description="A Dask scheduler's address, to spread shards and models over its workers"
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the models; splits do not depend on it")
    share_tables: bool = Field(
        False, description="Let the owner's group read the tables that hold no text"
    )
    shard_characters: int = Field(
        2_000_000, ge=1, description="Text in one Parquet part, which bounds the stages' memory"
    )
    input: InputSettings = InputSettings()
    clean: CleanSettings = CleanSettings()
    phrases: PhrasesSettings = PhrasesSettings()
    corpus: CorpusSettings = CorpusSettings()
    tpm: hyper.TpmHyperparameters = hyper.TpmHyperparameters()
    metrnn: hyper.MetrnnHyperparameters = hyper.MetrnnHyperparameters()
    lda: hyper.LdaHyperparameters = hyper.LdaHyperparameters()
    topmine: hyper.TopmineHyperparameters = hyper.TopmineHyperparameters()
    tng: hyper.TngHyperparameters = hyper.TngHyperparameters()
    prodlda: hyper.ProdldaHyperparameters = hyper.ProdldaHyperparameters()
    rnn: hyper.RnnHyperparameters = hyper.RnnHyperparameters()
    crnn: hyper.CrnnHyperparameters = hyper.CrnnHyperparameters()
    topicrnn: hyper.TopicrnnHyperparameters = hyper.TopicrnnHyperparameters()
    evaluate: EvaluateSettings = EvaluateSettings()
    insights: InsightsSettings = InsightsSettings()
    nightly: NightlySettings = NightlySettings()
    gate: GateSettings = GateSettings()
    tracking: TrackingSettings = TrackingSettings()

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise ValueError("use auto, cpu, cuda or cuda:N")
        return device

    @field_validator(*hyper.HYPERPARAMETERS, mode="before")
    @classmethod
    def _fill_profile(cls, given: Any, field: ValidationInfo) -> Any:
        kind = hyper.HYPERPARAMETERS[str(field.field_name)]
        return kind.with_profile(given) if isinstance(given, dict) else given

    @field_serializer(*hyper.HYPERPARAMETERS)
    def _used_only(self, chosen: hyper.Hyperparameters) -> dict[str, Any]:
        return chosen.values()

    def hyperparameters(self, model: ModelName) -> hyper.Hyperparameters:
        chosen: hyper.Hyperparameters = getattr(self, model)
        return chosen

    def trains_in_groups(self) -> bool:
        return any(getattr(self.hyperparameters(name), "processes", 1) > 1 for name in self.models)

    def thread_count(self) -> int:
        if self.threads:
            return self.threads
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
