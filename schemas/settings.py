"""Declares every setting. docs/settings.md is generated from these descriptions.

The models' own settings are in models/hyperparameters.py, and all affect training.
"""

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
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_validator,
)

from clintopics.models import hyperparameters as hyper
from clintopics.schemas.roles import Affects, setting

ModelName = Literal["tpm", "metrnn", "lda", "topmine", "tng", "prodlda", "rnn", "crnn", "topicrnn"]
TextStage = Literal["ingest", "clean", "phrases", "corpus"]
FieldKind = Literal["categorical", "multi-label", "numeric", "vector"]
Context = Literal["negated", "uncertain", "historical", "relative", "hypothetical"]
InputFormat = Literal["csv", "json", "jsonl", "parquet", "excel", "sqlite", "xml", "hl7", "text"]

CONTEXTS: tuple[str, ...] = get_args(Context)
BUILT_IN_STOP_LISTS = ("english", "clinical")


def _as_list(value: Any) -> Any:
    """Lets users give one item in place of a list."""
    return [value] if isinstance(value, str | dict) else value


def _without_repeats(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


Names = Annotated[list[str], BeforeValidator(_as_list), AfterValidator(_without_repeats)]
Models = Annotated[list[ModelName], BeforeValidator(_as_list), AfterValidator(_without_repeats)]


class Section(BaseModel):
    """A table of the settings file. Unknown keys are refused."""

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
    """Where the notes are, and how to read them."""

    paths: Names = setting(
        [],
        "The files, folders, globs or postgresql://USER@HOST/DB that hold the whole corpus.",
        affects=Affects.SOURCE,
        private=True,
        path=True,
    )
    format: InputFormat | None = setting(
        None, "The files' format. By default it is told from their names.", affects=Affects.SOURCE
    )
    query: str | None = setting(
        None, "The SELECT statement that reads a database.", affects=Affects.SOURCE, private=True
    )
    table: str | None = setting(
        None, "The sheet, database table or JSON key that holds the notes.", affects=Affects.SOURCE
    )
    exports: bool = setting(
        True, "Recognise known hospital exports by their columns.", affects=Affects.RECORDS
    )
    encoding: str | None = setting(
        None,
        "The text encoding. By default UTF-8, UTF-16 and Windows-1252 are told apart.",
        affects=Affects.SOURCE,
    )
    separator: str | None = setting(
        None,
        "The character between the cells of a CSV file. By default it is told from the header.",
        affects=Affects.SOURCE,
        min_length=1,
        max_length=1,
    )
    quoting: Literal["doubled", "backslash", "none"] | None = setting(
        None,
        "How a CSV file writes a quote inside a cell: doubled, backslash or none. By default it is "
        "doubled, and a run stops if a quoted cell seems to hold other records.",
        affects=Affects.SOURCE,
    )
    decimal: Literal[".", ","] | None = setting(
        None,
        "The decimal mark. By default it is decided from the whole column.",
        affects=Affects.RECORDS,
    )
    text: str | Annotated[list[str], Field(min_length=1)] | None = setting(
        None,
        "The column of the note's text, or a list of columns that become its sections. By default "
        "it is detected by name.",
        affects=Affects.RECORDS,
    )
    id: str | None = setting(
        None,
        'The column of note ids, or "" for none. By default it is detected by name.',
        affects=Affects.RECORDS,
    )
    patient: str | None = setting(
        None,
        'The column of patient ids, or "" for none. By default it is detected by name.',
        affects=Affects.RECORDS,
    )
    date: str | None = setting(
        None,
        'The column of dates, or "" for none. By default it is detected by name.',
        affects=Affects.RECORDS,
    )
    date_format: str | None = setting(
        None,
        "How dates are written, such as %d/%m/%Y. By default it is decided from the whole column.",
        affects=Affects.RECORDS,
    )
    split: str | None = setting(
        None, "A column that puts each note in train, valid or test.", affects=Affects.RECORDS
    )
    line: str | None = setting(
        None,
        "The column that numbers the rows of a note that was cut into several.",
        affects=Affects.RECORDS,
    )
    version: str | None = setting(
        None,
        "The column whose highest value marks a note's latest version.",
        affects=Affects.RECORDS,
    )
    line_joiner: str = setting(
        "", "The text to put between the rows of a cut note.", affects=Affects.RECORDS
    )
    metadata: Names | None = setting(
        None,
        "The columns to use as metadata. By default a known export brings its usual ones.",
        affects=Affects.RECORDS,
    )
    joins: Annotated[list[Join], BeforeValidator(_as_list)] = setting(
        [],
        'Side tables, such as [{path = "dx.csv", on = "visit_id", columns = ["code"]}].',
        affects=Affects.SOURCE,
        private=True,
        path=True,
    )
    kinds: dict[str, FieldKind] = setting(
        {},
        "The kind of each metadata column for which the detected kind is wrong.",
        affects=Affects.RECORDS,
    )
    label_separators: str = setting(
        "|;", "The characters that separate the labels of one cell.", affects=Affects.RECORDS
    )
    merge_labels: bool | None = setting(
        None,
        "Give notes with the same text all of each other's labels. It is on for MTSamples.",
        affects=Affects.RECORDS,
    )
    keep_superseded: bool = setting(
        False,
        "Keep the documents that are marked as superseded or replaced, as Synthea's exports need.",
        affects=Affects.RECORDS,
    )
    max_rejected: float | None = setting(
        None,
        "A run stops if more than this share of the records is unusable. By default the share is "
        "0.2, and 10 records are always tolerated.",
        affects=Affects.RECORDS,
        ge=0,
        le=1,
    )
    synthetic: bool = setting(
        False, "Call the notes synthetic wherever they are shown.", affects=Affects.RECORDS
    )
    # No setting of its own: loading takes it out of a database's address. No dump or repr has it.
    password: SecretStr | None = Field(None, exclude=True, repr=False)

    @property
    def text_columns(self) -> list[str]:
        """The text columns that are named, if any."""
        return [self.text] if isinstance(self.text, str) and self.text else list(self.text or [])

    @field_validator("text", mode="wrap")
    @classmethod
    def _names_columns(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Gives one error, where pydantic would give one for each type of the union."""
        try:
            return validate(given)
        except ValidationError:
            raise ValueError("give a column's name in quotes, or a list of such names") from None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError("name an encoding such as utf-8, utf-16 or cp1252") from None
        return name


class CleanSettings(Section):
    """How a note's text becomes words."""

    stem: bool = setting(
        True,
        "Model the stems of words. A stem is shown in its commonest spelling.",
        affects=Affects.CLEAN,
    )
    stopwords: Names = setting(
        list(BUILT_IN_STOP_LISTS),
        "The stop lists: english, clinical, or your own files of words.",
        affects=Affects.CLEAN,
        path=True,
    )
    placeholders: Names = setting(
        [],
        "Regular expressions for de-identification marks, beyond the built-in ones.",
        affects=Affects.CLEAN | Affects.PHRASES,
        private=True,
    )

    @field_validator("placeholders")
    @classmethod
    def _compilable(cls, patterns: list[str]) -> list[str]:
        for number, pattern in enumerate(patterns, 1):
            try:
                re.compile(pattern)
            except re.error as error:  # its message may quote the pattern, which is private
                place = "" if error.pos is None else f" (see its character {error.pos + 1})"
                raise ValueError(f"pattern {number} is not a regular expression{place}") from None
            except OverflowError:
                raise ValueError(f"pattern {number} has too large a count of repeats") from None
        return patterns


class PhrasesSettings(Section):
    """How medical phrases are found, and which of them are modelled."""

    enabled: bool = setting(
        True,
        "Find medical phrases. If false, the models see single words alone.",
        affects=Affects.PHRASES,
    )
    model: str | None = setting(
        None,
        "The name or folder of a scispaCy or spaCy pipeline whose entities are added.",
        affects=Affects.PHRASES,
        path=True,
    )
    builtin: bool = setting(
        True, "Use the built-in lexicon, beside any of your own.", affects=Affects.PHRASES
    )
    tagger: bool = setting(
        True,
        "Use the built-in trained tagger, which finds phrases that no lexicon lists.",
        affects=Affects.PHRASES,
    )
    lexicons: Names = setting(
        [],
        "Your own dictionaries of terms. They win over the built-in one.",
        affects=Affects.PHRASES,
        path=True,
    )
    mark_negated: bool = setting(
        True,
        'Model a negated mention as a word of its own, shown as "no chest pain".',
        affects=Affects.TERMS,
    )
    skip_sections: Names = setting(
        [], "The sections of a note whose words are not modelled.", affects=Affects.TERMS
    )
    skip_contexts: Annotated[list[Context], BeforeValidator(_as_list)] = setting(
        ["hypothetical"],
        "Leave out mentions in these contexts: negated, uncertain, hypothetical, historical or "
        "relative.",
        affects=Affects.TERMS,
    )


class CorpusSettings(Section):
    """Which notes, passages, words and metadata values are modelled."""

    max_words: int = setting(
        20_000, "The most words in the vocabulary, <unk> included.", affects=Affects.CORPUS, ge=2
    )
    deduplicate: bool = setting(True, "Model identical texts once.", affects=Affects.CORPUS)
    drop_templates: bool = setting(
        True,
        "Leave out templates, which are passages that many patients' notes share.",
        affects=Affects.CORPUS | Affects.TERMS,
    )
    template_patients: int | None = setting(
        None,
        "How many patients must share a passage for it to be a template. By default it is 1 in "
        "1,000, and at least 20.",
        affects=Affects.CORPUS | Affects.TERMS,
        ge=2,
    )
    drop_copied: bool = setting(
        True,
        "Leave out text that was copied from the same patient's earlier notes.",
        affects=Affects.CORPUS | Affects.TERMS,
    )
    max_levels: int = setting(
        500,
        "How many of a metadata field's commonest values are modelled. The rest are pooled.",
        affects=Affects.CORPUS,
        ge=1,
    )
    min_patients: int = setting(
        5,
        "The privacy threshold: a word, phrase or value must come from this many patients. "
        "Without a patient column, distinct notes are counted.",
        affects=Affects.CORPUS,
        ge=1,
    )


class EvaluateSettings(Section):
    """How the models are scored."""

    reference: str | None = setting(
        None,
        "A Parquet file or folder with a `words` column, on which coherence is measured. By "
        "default the training and validation notes are used.",
        affects=Affects.EVALUATE,
        path=True,
    )
    terms: int = setting(
        30,
        "How many terms are kept in each list of a topic or a metadata value.",
        affects=Affects.EVALUATE,
        ge=10,
    )


class InsightsSettings(Section):
    """The tables of trends and examples."""

    period: Literal["auto", "week", "month", "quarter", "year"] = setting(
        "auto",
        "The period of topic_trends: week, month, quarter, year, or auto to suit the dates' span.",
        affects=Affects.PUBLISH,
    )
    shifted_dates: bool | None = setting(
        None,
        "Each patient's dates are shifted, so no trends are computed. It is on for MIMIC.",
        affects=Affects.PUBLISH,
    )
    examples: int = setting(
        10, "How many notes of each topic topic_examples lists.", affects=Affects.PUBLISH, ge=1
    )


class SignalsSettings(Section):
    """What the morning brief tells of."""

    watch: Names = setting(
        [],
        'Terms whose counts the brief always shows, such as ["anaphylaxis", "measles"].',
        affects=Affects.PUBLISH,
    )

    @field_validator("watch")
    @classmethod
    def _are_terms(cls, terms: list[str]) -> list[str]:
        if not all(re.search(r"\w", term) for term in terms):
            raise ValueError("each term needs at least one word")
        return terms


class NightlySettings(Section):
    """How one run follows another. A change here does not by itself make a new run."""

    warm: bool = setting(True, "Start each model from the current run's.", affects=Affects.NOTHING)
    cold_days: float = setting(
        30,
        "After this many days a model is trained from scratch again. 0 means never.",
        affects=Affects.NOTHING,
        ge=0,
    )
    same_topic: float = setting(
        0.5,
        "A topic keeps an earlier topic's id if their similarity is at least this.",
        affects=Affects.NOTHING,
        gt=0,
        le=1,
    )
    keep_runs: int = setting(
        30,
        "How many of the newest promoted runs are kept beside the current one, and likewise of the "
        "held-back runs. 0 keeps all.",
        affects=Affects.NOTHING,
        ge=0,
    )
    retry_seconds: list[Annotated[float, Field(ge=0)]] = setting(
        [10, 60],
        "The wait before each retry of a transient fault, such as a broken connection.",
        affects=Affects.NOTHING,
        max_length=50,
    )
    timeout_hours: float = setting(
        0,
        "A run is stopped after this many hours, and counts as failed. 0 means never.",
        affects=Affects.NOTHING,
        ge=0,
        le=10_000,
    )
    stale_hours: float = setting(
        36,
        "The workspace is unhealthy if no attempt has ended for this many hours. 0 means never.",
        affects=Affects.NOTHING,
        ge=0,
    )

    @field_validator("cold_days", "timeout_hours", "stale_hours", mode="before")
    @classmethod
    def _none_is_never(cls, time: Any) -> Any:
        """Settings travel to the flow as TOML, which has no None."""
        return 0 if time is None else time


class NotifySettings(Section):
    """Who is told how the nights go."""

    urls: Names = setting(
        [],
        "Apprise addresses that are told of a failed or held-back night, of the recovery, and of "
        "new signals.",
        affects=Affects.NOTHING,
        private=True,
    )


class GateSettings(Section):
    """The limits beyond which a run is held back."""

    enabled: bool = setting(
        True, "Hold back a run that fails one of the gate's checks.", affects=Affects.PUBLISH
    )
    perplexity: float = setting(
        0.05,
        "A run is held back if its validation perplexity rises by more than this share.",
        affects=Affects.PUBLISH,
        ge=0,
    )
    npmi: float = setting(
        0.05,
        "A run is held back if its NPMI, weighted by prevalence, falls by more than this.",
        affects=Affects.PUBLISH,
        ge=0,
    )
    diversity: float = setting(
        0.15,
        "A run is held back if its topic diversity falls by more than this.",
        affects=Affects.PUBLISH,
        ge=0,
    )
    lost_notes: float = setting(
        0.2,
        "A run is held back if more than this share of the current run's notes are gone.",
        affects=Affects.PUBLISH,
        ge=0,
        le=1,
    )
    surprise: float = setting(
        2.0,
        "A run is held back if the new notes' median perplexity is more than this many times that "
        "of the validation notes.",
        affects=Affects.PUBLISH,
        ge=1,
    )
    outliers: float = setting(
        0.1,
        "A new note is an outlier if its perplexity is more than `gate.surprise` times the 95th "
        "percentile of the validation notes. A run is held back if more than this share of the "
        "new notes are outliers.",
        affects=Affects.PUBLISH,
        ge=0,
        le=1,
    )
    unknown_words: float = setting(
        0.5,
        "A run is held back if the new notes' share of unknown words exceeds that of the "
        "validation notes by more than this.",
        affects=Affects.PUBLISH,
        ge=0,
        le=1,
    )


class TrackingSettings(Section):
    """Where MLflow's records go."""

    experiment: str = setting(
        "clintopics",
        "The name of the MLflow experiment and of the registered model.",
        affects=Affects.NOTHING,
        min_length=1,
    )
    send_weights: bool = setting(
        False,
        "Send a remote MLflow the weights, stop lists, lexicons and placeholders.",
        affects=Affects.NOTHING,
    )
    folder: Path = setting(
        Path(),
        "The folder of mlflow.db, which is used when MLFLOW_TRACKING_URI is not set.",
        affects=Affects.NOTHING,
        path=True,
    )


class Settings(Section):
    """All settings."""

    workspace: Path = setting(
        Path("workspace"), "The folder that holds the runs.", affects=Affects.NOTHING, path=True
    )
    models: Models = setting(
        ["tpm", "metrnn"],
        "The models to train: tpm, metrnn, and the baselines lda, topmine, tng, prodlda, rnn, crnn "
        "and topicrnn.",
        affects=Affects.PUBLISH,
        min_length=1,
    )
    device: str = setting(
        "auto",
        "Where to train: cpu, cuda, cuda:N or auto. auto takes a GPU if there is one, but for TPM "
        "only from 5 million words.",
        affects=Affects.ROUNDING,
    )
    threads: int | None = setting(
        None,
        "How many cores to use. By default it is all that the machine or container allows.",
        affects=Affects.ROUNDING,
        ge=1,
    )
    cluster: str | None = setting(
        None,
        "The address of a Dask scheduler, over whose workers shards and models are spread.",
        affects=Affects.NOTHING,
    )
    seed: int = setting(
        0,
        "The models' random seed. The splits do not depend on it.",
        affects=Affects.TRAIN,
        ge=0,
        lt=2**32,
    )
    share_tables: bool = setting(
        False,
        "Let the workspace's Unix group read the tables that hold no text.",
        affects=Affects.PUBLISH,
    )
    shard_characters: int = setting(
        2_000_000,
        "How much text one Parquet part holds. It bounds the stages' memory.",
        affects=Affects.NOTHING,
        ge=1,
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
    signals: SignalsSettings = SignalsSettings()
    nightly: NightlySettings = NightlySettings()
    notify: NotifySettings = NotifySettings()
    gate: GateSettings = GateSettings()
    tracking: TrackingSettings = TrackingSettings()

    def hyperparameters(self, model: ModelName) -> hyper.Hyperparameters:
        """Returns the section of that model."""
        section: hyper.Hyperparameters = getattr(self, model)
        return section

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise ValueError("use auto, cpu, cuda or cuda:N")
        return device

    @field_validator(*hyper.HYPERPARAMETERS, mode="before")
    @classmethod
    def _apply_profile(cls, given: Any, field: ValidationInfo) -> Any:
        kind = hyper.HYPERPARAMETERS[str(field.field_name)]
        return kind.with_profile(given) if isinstance(given, dict) else given

    @field_validator("tpm", mode="before")
    @classmethod
    def _seeds_are_lists(cls, given: Any) -> Any:
        seeds = given.get("seeds", {}) if isinstance(given, dict) else {}
        if not isinstance(seeds, dict) or not all(
            terms and isinstance(terms, list | tuple) for terms in seeds.values()
        ):
            raise ValueError(
                'under [tpm.seeds], give each name a list of terms, as in "Fainting fits" = '
                '["syncope", "loss of consciousness"]'
            )
        return given

    @field_serializer(*hyper.HYPERPARAMETERS)
    def _without_unused(self, section: hyper.Hyperparameters) -> dict[str, Any]:
        return section.values()
