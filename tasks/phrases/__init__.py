"""Finds medical phrases and writes the table `mentions`."""
