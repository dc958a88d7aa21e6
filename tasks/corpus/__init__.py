"""Turns notes into words and phrases over one vocabulary, in splits."""
