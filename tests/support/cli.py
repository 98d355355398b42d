"""The command line, run in this process."""

import contextlib
import io
from typing import NamedTuple

from tensorwright._cli import main


class Finished(NamedTuple):
    status: int
    out: str
    err: str


def tensorwright(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit:
            return Finished(exit.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command line did not exit")
