"""Finds placeholders, stop words and stems, and deletes nothing."""
