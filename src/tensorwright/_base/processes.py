"""Starting Python processes that import nothing from the working folder.

`multiprocessing` starts its children with `python -c`, which puts the working folder first on the
path. A `signal.py` beside a downloaded model would then run. Only the environment can prevent that.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_VARIABLE = "PYTHONSAFEPATH"
_OURS = "tensorwright"
"""Any value turns the setting on. This one tells ours from the user's own."""


@contextmanager
def safe_path() -> Iterator[None]:
    """Processes that start in this block leave the working folder off their path."""
    os.environ[_VARIABLE] = os.environ.get(_VARIABLE) or _OURS
    try:
        yield
    finally:
        end_safe_path()


def end_safe_path() -> None:
    """Undo `safe_path`. A child calls this if it runs users' code, which may start scripts."""
    if os.environ.get(_VARIABLE) == _OURS:
        del os.environ[_VARIABLE]
