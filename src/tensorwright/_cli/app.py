"""Finds the commands, and turns errors into one message and an exit status."""

import atexit
import gc
import importlib
import io
import logging
import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from rich.markup import escape

from tensorwright._base import progress
from tensorwright._base.errors import Error
from tensorwright._cli import commands
from tensorwright._cli.terminal import PrintableFormatter, report_error


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tensorwright {version('tensorwright')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Export, inspect, run, tune and serve ONNX models, and convert tensors."""


def _build(arguments: Sequence[str]) -> Any:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    # Loading only the command that was asked for keeps start-up short.
    for name in [name for name in names if name in arguments[:1]] or names:
        app.command(name)(importlib.import_module(f"{commands.__name__}.{name}").command)
    group: Any = typer.main.get_command(app)
    for command in group.commands.values():
        for described in (command, *command.params):  # Typer would read [brackets] as markup.
            described.help = described.help and escape(described.help)
    return group


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit: 0 on success, 1 on an error, 2 on a mistake in usage."""
    if arguments is None:  # The last garbage collection would only delay the exit.
        atexit.register(gc.freeze)
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON is UTF-8, whatever the locale.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    progress.is_default = sys.stderr.isatty()
    if logging.lastResort:
        logging.lastResort.setFormatter(PrintableFormatter())
    try:
        _build(arguments)(arguments, prog_name="tensorwright")
    except Error as error:
        report_error(str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        report_error(f"{place}{error.strerror or error}")
    except MemoryError as error:
        report_error(f"Out of memory. {error}")
    sys.exit(1)
