"""The documents that hospitals exchange, and their plain text."""
