"""Applies a finished run to new notes, by chaining the stages."""
