"""The MLflow model. A copy is stored with each version, so it uses the public API alone."""

import mlflow
import pandas as pd

import clintopics


class Scorer(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input: pd.DataFrame, params=None):
        """A pandas frame of raw notes in, and a row of scores for each note or rejection out."""
        folder = (context.artifacts or {}).get("run") or context.model_config["run"]
        scores = clintopics.load(folder).score(model_input).by_row().to_pandas()
        return scores.set_axis(model_input.index) if len(scores) == len(model_input) else scores


mlflow.models.set_model(Scorer())
