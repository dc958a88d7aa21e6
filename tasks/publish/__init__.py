"""Moves a finished run into the workspace and records it in MLflow."""
