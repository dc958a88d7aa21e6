"""The Prefect flows: retraining, scoring and comparing."""
