"""`trace`: a model from an annotated function."""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any

from tensorwright._base.errors import DTypeError, InputError, listing, suggestion
from tensorwright._base.shape import ShapeLike
from tensorwright._graph import Graph, Output
from tensorwright._graph.output_like import unwrapped
from tensorwright._model.model import Model
from tensorwright._model.placeholders import placeholders_of
from tensorwright._ops.creation import placeholder
from tensorwright.dtypes import DataType
from tensorwright.dtypes._lookup import ALL_TYPES


def trace(
    fn: Callable[..., object],
    shapes: Mapping[str, ShapeLike] | None = None,
    names: Mapping[str, str] | None = None,
    *,
    metadata: Mapping[str, str] | None = None,
    opset: int | None = None,
) -> Model:
    """Call `fn` once on placeholders, and make a model of what it builds.

    Args:
        fn: A function whose parameters are annotated as `Output[...]`, or have defaults. It returns
            an output, which is named `"output"`, or a dict, a NamedTuple or a tuple of them.
        shapes: Each parameter's shape. One that is left out may have any rank.
        names: Other names for some of the model's inputs and outputs.
        metadata: Text to store in the model, beside that of the models that it calls.
        opset: The ONNX opset to write, from 18 on. By default 21, or later if the graph needs it.

    >>> from tensorwright import Float32
    >>> def double(x: Output[Float32]) -> Output[Float32]:
    ...     return x * 2
    >>> trace(double, shapes={"x": ["n"]}, names={"output": "y"})
    <Model (x: float32[n]) -> (y: float32[n])>
    """
    shapes, names = shapes or {}, names or {}
    types = parameter_types(fn, sys._getframe(1).f_locals)
    for name, dtype in types.items():
        if dtype is None:
            raise DTypeError(
                f"To be traced, the parameter {name!r} needs an annotation with one data type, "
                "such as Output[Float32], or else a default."
            )
    if shapes and not types:
        raise InputError(
            "The function has no named parameter to trace. For inputs that are known only at run "
            "time, make each with tw.placeholder, and call tw.Model.from_outputs."
        )
    _check_keys("shapes", shapes, list(types))
    with Graph() as graph:
        arguments = {
            name: placeholder(dtype, shapes.get(name), names.get(name, name))
            for name, dtype in types.items()
            if dtype
        }
        result = called(fn, arguments)
        outputs = {} if result is None and graph._updates else _named_outputs(result)
        outputs = {name: unwrapped(x) for name, x in outputs.items()}
    _check_keys("names", names, [*arguments, *outputs])
    results = [*outputs.values(), *(update.next for update in graph._updates.values())]
    if outer := placeholders_of(results, list(arguments.values())):
        raise InputError(
            f"The function uses the placeholder {listing(outer)}. Make it a parameter."
        )
    inputs, outputs = _renamed(arguments, names), _renamed(outputs, names)
    return Model._exported(inputs, outputs, metadata, opset, graph._updates)


def parameter_types(
    fn: Callable[..., object], nearby: Mapping[str, Any]
) -> dict[str, type[DataType] | None]:
    """The data type of each parameter that takes an output, or `None` where it does not say.

    An annotation that is text is read in the function's module, and then among `nearby` names.
    """
    types: dict[str, type[DataType] | None] = {}
    for name, parameter in inspect.signature(fn).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        has_default, annotation = parameter.default is not parameter.empty, parameter.annotation
        try:
            # `signature(eval_str=True)` would fail on any annotation, even one that is not needed.
            while isinstance(annotation, str):
                annotation = eval(annotation, {**nearby, **_globals_of(fn)})
        except (NameError, AttributeError) as error:
            if not has_default:
                raise DTypeError(
                    f"The annotation of {name!r} cannot be read: {error}. Import what it names at "
                    "the top of the module, outside `if TYPE_CHECKING`."
                ) from error
        if typing.get_origin(annotation) is typing.Annotated:
            annotation = typing.get_args(annotation)[0]
        is_output = typing.get_origin(annotation) is Output
        if is_output and typing.get_args(annotation)[0] in ALL_TYPES:
            if not isinstance(parameter.default, Output):
                types[name] = typing.get_args(annotation)[0]
        elif not has_default:
            types[name] = None
    return types


def _globals_of(fn: Any) -> dict[str, Any]:
    while isinstance(fn, functools.partial):
        fn = fn.func
    fn = inspect.unwrap(fn if inspect.isroutine(fn) else type(fn).__call__)
    return getattr(fn, "__globals__", {})


def called(fn: Callable[..., Any], arguments: Mapping[str, Output[Any]]) -> Any:
    """Call `fn` with arguments by name, also where its parameters are positional only."""
    bound = inspect.signature(fn).bind_partial()
    bound.arguments.update(arguments)
    bound.apply_defaults()
    return fn(*bound.args, **bound.kwargs)


def _named_outputs(result: Any) -> dict[str, Output[Any]]:
    if isinstance(result, tuple | list):
        fields = getattr(result, "_fields", [f"output_{at}" for at in range(len(result))])
        return dict(zip(fields, result, strict=True))
    return dict(result) if isinstance(result, Mapping) else {"output": result}


def _check_keys(what: str, given: Mapping[str, object], known: list[str]) -> None:
    if not isinstance(given, Mapping):
        raise InputError(f"{what} is a mapping whose keys are among {listing(known)}.")
    for name in given:
        if name not in known:
            raise InputError(
                f"{what} has {name!r}, not one of {listing(known)}.{suggestion(name, known)}"
            )


def _renamed(values: Mapping[str, Output[Any]], names: Mapping[str, str]) -> dict[str, Output[Any]]:
    renamed = {names.get(name, name): value for name, value in values.items()}
    if len(renamed) < len(values):
        raise InputError(f"names gives one name to two of {listing(values)}.")
    return renamed
