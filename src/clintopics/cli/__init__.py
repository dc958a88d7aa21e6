"""The command line. Each command stands whole in the file of its name, and `app.py` lists them.

A command is a function. Typer makes its parameters the options, and its docstring the help.

Even `--help` imports all of these files, and it must answer at once. So they import nothing at the
top but the standard library, Typer, our errors and each other. A function imports the rest when it
is called.
"""
