"""Reads, writes and redacts the settings."""
