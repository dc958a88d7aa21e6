"""Decides whether a run may replace the current one, and measures the drift between them."""
