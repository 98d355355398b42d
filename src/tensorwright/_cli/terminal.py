"""Printing. Names and values from users' files are shown as text, never obeyed."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from tensorwright._base.errors import without_passwords

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")


def printable(text: object) -> str:
    """`text` with its control characters spelt out, so that a terminal cannot act on them."""
    return "".join(
        character if character.isprintable() or character == "\n" else repr(character)[1:-1]
        for character in str(text)
    )


def print_json(text: str) -> None:
    """Print JSON, escaping the control characters that JSON itself lets stand."""

    def escaped(found: re.Match[str]) -> str:
        return found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1]

    print(_BEYOND_ASCII.sub(escaped, text))


class PrintableFormatter(logging.Formatter):
    """For the library's warnings, which may quote a model's or a table's names."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(without_passwords(super().format(record)))


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup. Redirected output is never wrapped."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: object) -> None:
    """Print a line of output."""
    print(printable(text))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows under their column names."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)


def report_error(message: str) -> None:
    """Print an error to standard error."""
    errors = console(stderr=True)
    errors.print("error: ", style="bold red", end="")
    errors.print(printable(without_passwords(message)), soft_wrap=True)
