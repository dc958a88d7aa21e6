"""How work is run: on which processes and device, with what progress and errors."""
