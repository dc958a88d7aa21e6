"""Turns words and mentions into what the models read: splits, terms and a vocabulary."""
