"""Declares the settings, tables, manifest, state and errors. Nothing here touches a file."""
