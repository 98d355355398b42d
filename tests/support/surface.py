"""The public surface, one line for each thing that a user's program can depend on.

`python -m tests.support.surface > tests/fixtures/public-api.txt` records it.
"""

import inspect
import re

import tensorwright as tw
from tensorwright._cli.app import _build
from tensorwright._sources import ModelKeywords
from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._protocols.registry import METHODS, ROUTES

MODULES = (
    tw,
    tw.dtypes,
    tw.linalg,
    tw.nn,
    tw.text,
    tw.trees,
    tw.image,
    tw.onnx,
    tw.serving,
    tw.batch,
    tw.train,
    tw.array_api,
    tw.array_api.linalg,
    tw.array_api.fft,
)


def members():
    """Each public function, class and member, with its dotted name."""
    for module in MODULES:
        for name in sorted(module.__all__, key=_natural):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path, value
            if inspect.isclass(value) and not (module is tw.dtypes and name in tw.__all__):
                yield from _own_members(path, value)


def _natural(name):
    """Orders `Int8` before `Int16`."""
    return re.sub(r"\d+", lambda digits: digits.group().zfill(4), name)


def _own_members(path, cls):
    """The members that `cls` does not inherit from another public class."""
    public = [getattr(module, name) for module in MODULES for name in module.__all__]
    parents = [base for base in cls.__mro__[1:] if base in public]
    bases = [
        base
        for base in cls.__mro__
        if base.__module__.startswith("tensorwright")
        and not any(issubclass(parent, base) for parent in parents)
    ]
    if tw.DataType in parents:
        return
    names = {name for base in bases for name in (*vars(base), *inspect.get_annotations(base))}
    for name in sorted(name for name in names if not name.startswith("_")):
        yield f"{path}.{name}", inspect.getattr_static(cls, name, None)


def _parameters(value):
    value = getattr(value, "__func__", value)
    if inspect.isclass(value):
        value = vars(value).get("__init__")
    if not inspect.isfunction(value):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    if parameters and parameters[-1].name == "model_options":
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters[-1:] = [
            inspect.Parameter(name, keyword, default=False if name == "contributions" else None)
            for name in ModelKeywords.__annotations__
        ]
    return str(inspect.Signature(parameters))


def lines():
    yield from (path + _parameters(value) for path, value in members())
    for name, command in sorted(_build([]).commands.items()):
        for parameter in command.params:
            yield f"$ tensorwright {name} {' '.join(parameter.opts + parameter.secondary_opts)}"
    yield from sorted(f"{route.method} {route.path}" for route in ROUTES)
    yield from sorted(f"gRPC {method.path}" for method in METHODS)
    for name, metric in sorted(Metrics()._registry._names_to_collectors.items()):
        if name == getattr(metric, "_name", None):
            yield f"metric {name} {metric._type} {' '.join(metric._labelnames)}"


if __name__ == "__main__":
    print(*lines(), sep="\n")
