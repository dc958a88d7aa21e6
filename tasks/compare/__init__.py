"""Trains and scores every combination of a grid of settings, apart from the nightly runs."""
