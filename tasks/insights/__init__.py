"""Whom a topic concerns, how it changes, and which notes show it best."""
