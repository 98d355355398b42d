"""Checking a call's inputs and its choice of outputs, quickly for shapes seen before."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from numpy import ndarray

from tensorwright._base.errors import InputError, ShapeError, listing, no_such
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor import Field
from tensorwright._tensor.checking import check_inputs
from tensorwright._tensor.incoming import is_plain

_MOST_SHAPES_REMEMBERED = 4096


class InputChecker:
    """Turns a call's inputs into checked arrays.

    `looser` gives the same fields with fewer axes that must agree. Finding those takes a look at
    the whole graph, so it waits for a call whose shapes do not fit `fields`.
    """

    def __init__(
        self, fields: Mapping[str, Field], looser: Callable[[], Mapping[str, Field]] | None = None
    ) -> None:
        self._fields, self._looser = dict(fields), looser
        required = [field for field in fields.values() if not field.optional]
        self._required = [(field.name, field.dtype.numpy) for field in required]
        self._count = len(required) if all(is_plain(dtype) for _, dtype in self._required) else -1
        self._accepted: set[tuple[tuple[int, ...], ...]] = set()

    def check(self, inputs: Any) -> Arrays:
        """Check `inputs`. Arrays of the right types, in shapes that passed before, pass as is."""
        shapes: tuple[tuple[int, ...], ...] | None = None
        if type(inputs) is dict and len(inputs) == self._count:
            shapes = ()
            for name, dtype in self._required:
                value = inputs.get(name)
                if type(value) is not ndarray or value.dtype != dtype:
                    shapes = None
                    break
                shapes += (value.shape,)
            if shapes in self._accepted:
                return inputs
        looser = self._looser
        try:
            checked = check_inputs(self._fields, inputs)
        except ShapeError:
            if looser is None:
                raise
            found = looser()
            self._fields, self._looser = {name: found[name] for name in self._fields}, None
            return self.check(inputs)
        if shapes is not None:
            if len(self._accepted) >= _MOST_SHAPES_REMEMBERED:
                self._accepted.clear()
            self._accepted.add(shapes)
        return {name: tensor._array for name, tensor in checked.items()}


def choose_outputs(fields: Mapping[str, Field], names: Iterable[str] | None) -> tuple[str, ...]:
    """The outputs that a call asks for, each once; all of them by default."""
    if names is None:
        return tuple(fields)
    if isinstance(names, str):
        raise InputError(f"Expected a list of output names; write outputs=[{names!r}].")
    chosen = tuple(dict.fromkeys(names))
    for name in chosen:
        if name not in fields:
            raise InputError(no_such("output", name, fields))
    if not chosen:
        raise InputError(f"Ask for at least one of the outputs: {listing(fields)}.")
    return chosen
