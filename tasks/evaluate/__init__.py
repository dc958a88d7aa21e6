"""Scores a saved model and writes its tables."""
