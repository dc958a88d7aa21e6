"""The MLflow model. A copy is stored with each version, so it uses the public API alone."""

import mlflow

import clintopics


class Scorer(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        """A pandas frame of raw notes in, and a row of scores for each of its rows out."""
        folder = (context.artifacts or {}).get("run") or context.model_config["run"]
        scores = clintopics.load(folder).score(model_input).by_row().to_pandas()
        return scores.set_axis(model_input.index)


mlflow.models.set_model(Scorer())
