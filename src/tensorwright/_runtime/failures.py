"""Putting a failed call's error in the user's terms."""

import re

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._model import Model
from tensorwright._runtime.runner import Arrays

_BUILT_AT = "\nThe op was built at "


def explained(
    model: Model, arrays: Arrays, error: RunError, cancellation: Cancellation | None
) -> RunError:
    """A failed call's error, with the input that was at fault and the user's source line."""
    from tensorwright._runtime.bounds import blame_input
    from tensorwright._runtime.refusals import refused_input

    if type(error) is RunError and not (cancellation and cancellation.reason):
        refused = refused_input(model._ir.graph, arrays)
        error = refused or blame_input(model._analysis.imported, arrays, error)
    return _quote_origin(model, error)


def _quote_origin(model: Model, error: RunError) -> RunError:
    """Add the user's source line to an error that names a traced node."""
    message = str(error)
    named = [
        node
        for node in model._origins
        if node in message and re.search(rf"(?<![\w./]){re.escape(node)}(?![\w/])", message)
    ]
    if not named or _BUILT_AT in message:
        return error
    quoted = [node for node in named if f"'{node}'" in message]
    origin = model._origins[max(quoted or named, key=len)]
    traced = type(error)(f"{message}{_BUILT_AT}{origin}")
    traced.__cause__ = error.__cause__
    return traced
