"""Applies a run's bundle to new notes: scores, the metadata audit and next words."""
