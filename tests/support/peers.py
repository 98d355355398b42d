"""Calling a script that runs in an environment of its own."""

import contextlib
import pickle
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python_of(environment):
    """The interpreter that has `requirements/ENVIRONMENT.txt`, which is installed if need be."""
    return subprocess.check_output(
        [ROOT / "scripts/environment.sh", environment], text=True
    ).strip()


@contextlib.contextmanager
def peer(environment, script, *arguments):
    """A function that calls one of the script's functions by name, through pickles on pipes."""
    command = [
        python_of(environment),
        "-P",
        Path(__file__).with_name("peer_server.py"),
        script,
        *arguments,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def call(name, *values):
            pickle.dump((name, values), process.stdin)
            process.stdin.flush()
            if isinstance(reply := pickle.load(process.stdout), ChildProcessError):
                raise reply
            return reply

        yield call
