"""An array's value, which assignment replaces, and the memory that it shares with its views."""

from __future__ import annotations

import functools
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from tensorwright._base.errors import DTypeError, InputError
from tensorwright._graph import Output
from tensorwright._graph.output_like import HoldsOutput
from tensorwright._ops.arguments import dims_of
from tensorwright._ops.manipulation import with_dims
from tensorwright.array_api._assignment import View, written_through
from tensorwright.array_api._values import DType, Value, output_of, settled

_MAY_COPY = "NumPy would give a view or a copy, by the layout in memory. Say which with copy()."


class _Memory:
    """What views share: the value of their base, which may be gone, and the arrays still alive."""

    def __init__(self, base: Value) -> None:
        self.base = base
        self.arrays: WeakValueDictionary[int, Storage] = WeakValueDictionary()


class Storage(HoldsOutput):
    """The part of `Array` that holds a value."""

    _is_weak: ClassVar[bool] = False
    """Whether it stands for a Python number."""

    def __init__(self, _value: Value) -> None:
        if not isinstance(_value, Output | np.ndarray):
            raise DTypeError("Make an array with tensorwright.array_api.asarray.")
        self._held: Value | None = settled(_value) if isinstance(_value, Output) else _value
        self._memory: _Memory | None = None
        self._views: tuple[View, ...] = ()
        # NumPy's results without axes are scalars, which `+=` replaces and does not change.
        self._is_scalar = (_value.rank if isinstance(_value, Output) else _value.ndim) == 0

    @property
    def _value(self) -> Value:
        if self._held is None:  # Its memory was assigned to.
            assert self._memory is not None
            if not all(view.is_certain for view in self._views):
                raise InputError(
                    f"This array was reshaped from one that has changed since. {_MAY_COPY}"
                )
            base = output_of(self._memory.base)
            self._held = settled(functools.reduce(lambda x, view: view.move(x), self._views, base))
        return self._held

    @property
    def output(self) -> Output[Any]:
        """The present value, as an output."""
        return output_of(self._value)

    @property
    def dtype(self) -> DType:
        """The type of the elements, as NumPy's."""
        value = self._value
        found: DType = value.dtype.numpy if isinstance(value, Output) else value.dtype
        return found

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(dims_of(value)) if isinstance(value := self._value, Output) else value.ndim

    def _share(self, view: Storage, step: View) -> None:
        """Make `view`, which `step` gave, a view of this array's memory."""
        if self._memory is None:
            self._memory = _Memory(self._value)
            self._memory.arrays[id(self)] = self
        view._memory, view._views, view._is_scalar = self._memory, (*self._views, step), False
        self._memory.arrays[id(view)] = view

    def _become(self, value: Output[Any]) -> None:
        """Take a new value of the same shape, which every view of the same memory then shows."""
        memory = self._memory
        if refusal := next((view.refusal for view in self._views if view.refusal), ""):
            raise InputError(f"Cannot assign to {refusal}. Call copy() on it first.")
        if isinstance(old := self._value, Output):  # The ops of an assignment may lose names.
            value = with_dims(value, old)
        if memory is None or len(memory.arrays) == 1:
            self._held, self._memory, self._views = settled(value), None, ()
            return
        if not all(view.is_certain for view in self._views):
            raise InputError(
                f"Cannot assign to a reshaped array while its source exists. {_MAY_COPY}"
            )
        base = output_of(memory.base)
        memory.base = settled(with_dims(written_through(base, self._views, value), base))
        for array in memory.arrays.values():
            array._held = None
