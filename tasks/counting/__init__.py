"""Counts the patients who have a term, by metadata value and date, for signals and the report."""
