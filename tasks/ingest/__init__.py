"""Reads the user's files into the tables `notes` and `rejected`."""
