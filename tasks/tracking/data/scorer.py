"""The MLflow model. A copy is stored with each version, so it uses the public API alone."""

import logging
from contextlib import contextmanager

import clintopics  # first, because it switches MLflow's telemetry off

# isort: split
import mlflow
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server


class Scorer(mlflow.pyfunc.PythonModel):
    """Takes a pandas frame of raw notes, and gives a row of scores for each note or rejection."""

    def load_context(self, context):
        folder = (context.artifacts or {}).get("run") or context.model_config["run"]
        self.run = clintopics.load(folder)
        with without_warnings():  # loads and compiles all, so that no request has to wait for that
            self.run.score(pd.DataFrame({"text": ["fever and cough"]}))
        # The signature leaves the input open, so MLflow's server would guess the types of a CSV
        # request, and make the number 7 of the id 007.
        scoring_server.parse_csv_input = read_cells_as_text

    def predict(self, context, model_input: pd.DataFrame, params=None):
        notes = pd.DataFrame(model_input)
        scores = self.run.score(notes.apply(as_one_type)).by_row().to_pandas()
        main_topics = [name for name in scores if name.endswith("_topic")]
        scores = scores.astype(dict.fromkeys(main_topics, "Int32"))
        return Reply(scores.set_axis(notes.index) if len(scores) == len(notes) else scores)


def as_one_type(column):
    """Turns a column of mixed types, as JSON records may have, into text."""
    if pd.api.types.infer_dtype(column) not in ("mixed", "mixed-integer"):
        return column
    return column.map(str, na_action="ignore") if column.map(type).eq(str).any() else column


class Reply(pd.DataFrame):
    """A frame whose `to_dict`, from which MLflow makes its JSON, has None in place of NaN."""

    def to_dict(self, *arguments, **options):
        return self.astype(object).where(self.notna(), None).to_dict(*arguments, **options)

    def __reduce__(self):
        """Is pickled as a plain frame, since no other process can import this file."""
        return pd.DataFrame, (pd.DataFrame(self),)


@contextmanager
def without_warnings():
    log = logging.getLogger("clintopics")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def read_cells_as_text(csv_input, schema=None):
    if schema is not None:  # it is for another model in this process
        return PARSE_CSV(csv_input, schema)
    # Given a header, pandas would take a row with a stray comma for one that has an index.
    try:
        rows = pd.read_csv(csv_input, dtype=str, keep_default_na=False, header=None)
    except ValueError as error:
        advice = "Send a header, and quote each cell that holds a comma."
        raise MlflowException.invalid_parameter_value(f"{error} {advice}") from None
    return rows[1:].set_axis(rows.iloc[0].tolist(), axis="columns").reset_index(drop=True)


PARSE_CSV = scoring_server.parse_csv_input
mlflow.models.set_model(Scorer())
