"""Writes report.html: one file that works offline and holds only aggregates."""
