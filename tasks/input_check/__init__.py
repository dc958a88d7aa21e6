"""Compares tonight's input with the current run's, to find a broken export before it is used."""
