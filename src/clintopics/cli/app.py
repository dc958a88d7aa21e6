"""Lists the commands, and holds `main`, which the program `clintopics` calls."""

import atexit
import gc
import io
import logging
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from clintopics.cli.brief import brief
from clintopics.cli.compare import compare
from clintopics.cli.export import export
from clintopics.cli.init import init
from clintopics.cli.notes import notes
from clintopics.cli.output import printable
from clintopics.cli.phrases import phrases
from clintopics.cli.preview import preview
from clintopics.cli.run import demo, run
from clintopics.cli.runs import promote, runs
from clintopics.cli.score import score
from clintopics.cli.serve import serve
from clintopics.cli.status import status
from clintopics.cli.suggest import suggest
from clintopics.cli.topics import topics
from clintopics.schemas.errors import ClintopicsError

app = typer.Typer(
    help="Topic and language models of clinical notes. Start with `clintopics demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# `--help` lists them in this order.
app.command()(run)
app.command()(demo)
app.command()(brief)
app.command()(notes)
app.command()(preview)
app.command()(phrases)
app.command()(topics)
app.command()(score)
app.command()(export)
app.command()(suggest)
app.command()(compare)
app.command()(status)
app.command()(runs)
app.command()(promote)
app.command()(init)
app.command()(serve)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("clintopics"))
        raise typer.Exit


@app.callback()
def _declare_version_option(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Declares `--version`, the one option that needs no command."""


def main() -> None:
    """Runs the command given. An error of ours becomes one message and its exit status."""
    _log_to_standard_error()
    _collect_garbage_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a locale may have only ASCII
    signal.signal(signal.SIGTERM, _exit_tidily)
    try:
        app(prog_name="clintopics")
    except ClintopicsError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        path = f" ({error.filename})" if error.filename else ""
        cause = error.strerror or type(error).__name__
        sys.exit(f"Error: {cause}{path}. Check the disk's free space and its permissions.")


def _collect_garbage_seldom() -> None:
    """Spares seconds in which Python would search the libraries' many objects, also at its exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _exit_tidily(number: int, _frame: object) -> None:
    """Unwinds as for an error, so that the attempt is recorded and temporary files are removed."""
    sys.exit(128 + number)


def _log_to_standard_error() -> None:
    """Shows progress on standard error, which leaves standard output to the results."""
    log = logging.getLogger("clintopics")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
