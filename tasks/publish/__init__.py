"""Moves a finished run into the workspace, and decides which runs are current and kept."""
