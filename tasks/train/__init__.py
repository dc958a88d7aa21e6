"""Fits a model to the training split and saves it."""
