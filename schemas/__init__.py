"""What the stages agree on: settings, tables, the run folder and errors."""
