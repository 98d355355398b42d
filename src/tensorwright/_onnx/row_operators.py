"""The few operators that stand around trained trees, in NumPy.

They encode categories in front of an ensemble, and apply its link behind it. Each gives a row the
same bits alone and in a batch, which the engines' vectorised `exp` and sums do not.

`MEANINGS[op_type](**attributes)` is a function of the operands. It raises `TypeError`, `KeyError`
or `ValueError` for attributes that it does not cover. The function can be pickled.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensorwright._base.repeats import map_distinct
from tensorwright._onnx.nodes import operator
from tensorwright._tensor.incoming import Array

if TYPE_CHECKING:
    import onnx_ir as ir

Function: TypeAlias = Callable[..., Any]

_CASTS = {1: np.float32, 7: np.int64, 11: np.float64}
"""By the standard's numbers for types."""
_FEW_ROWS = 32
_LARGEST_LISTED_KEY = 1 << 16


def sigmoid(x: Array) -> Array:
    """An overflow gives the right limit, so callers silence NumPy's warning of it."""
    return np.asarray(1 / (1 + np.exp(-x)))


def _folded(combine: np.ufunc, x: Array, axis: int) -> Array:
    """Combined from first to last, by whichever loop is the shorter."""
    if x.shape[axis] ** 2 < x.size:
        return np.asarray(functools.reduce(combine, np.moveaxis(x, axis, 0)))
    return np.asarray(combine.accumulate(x, axis).take(-1, axis))


def ordered_sum(x: Array, axis: int) -> Array:
    """The order in which `np.sum` adds depends on the array's shape, and this one's does not."""
    return _folded(np.add, x, axis) if x.shape[axis] else np.asarray(x.sum(axis))


def softmax(x: Array, axis: int = -1) -> Array:
    kept = [*x.shape]
    kept[axis] = 1
    powers = np.exp(x - _folded(np.maximum, x, axis).reshape(kept))
    return np.asarray(powers / ordered_sum(powers, axis).reshape(kept))


class _LabelEncoder:
    """From strings or numbers to integers."""

    def __init__(
        self,
        values_int64s: Sequence[int],
        default_int64: int = -1,
        keys_strings: Sequence[str] | None = None,
        keys_tensor: Array | None = None,
    ) -> None:
        if keys_tensor is not None and keys_tensor.dtype not in (np.float64, np.int64):
            raise ValueError(f"keys of {keys_tensor.dtype}")
        keys: Any = keys_strings if keys_tensor is None else keys_tensor.ravel().tolist()
        pairs = list(zip(keys, values_int64s, strict=True))
        self._default = default_int64
        self._for_nan = [default_int64, *(code for key, code in pairs if key != key)][-1]
        self._codes = {key: code for key, code in pairs if key == key}
        self._listed: Array | None = None
        if keys_tensor is None:
            return
        ordered = sorted(self._codes)
        self._keys = np.array([*ordered, *ordered[-1:]] or [0], keys_tensor.dtype)
        self._values = np.array(self._each(self._keys.tolist()))
        if all(0 <= key < _LARGEST_LISTED_KEY and key % 1 == 0 for key in ordered):
            self._listed = np.zeros(int(self._keys[-1]) + 1, np.intp)
            self._listed[self._keys.astype(int)] = np.arange(len(self._keys))

    def _each(self, keys: list[Any]) -> list[int]:
        return [self._codes.get(x, self._default) if x == x else self._for_nan for x in keys]

    def _of_texts(self, texts: Array) -> Array:
        found = map(self._codes.get, texts.tolist(), itertools.repeat(self._default))
        return np.fromiter(found, np.int64, len(texts))

    def __call__(self, x: Array) -> Array:
        if x.dtype.hasobject:
            return map_distinct(self._of_texts, x)
        if len(flat := x.ravel()) < _FEW_ROWS:
            codes = np.array(self._each(flat.tolist()), np.int64)
        else:
            if self._listed is None:
                places = self._keys[:-1].searchsorted(flat)
            else:  # Small whole keys need no search.
                places = self._listed.take(flat.astype(np.intp), mode="clip")
            codes = np.where(self._keys[places] == flat, self._values[places], self._default)
            codes[flat != flat] = self._for_nan
        return codes.reshape(x.shape)


def _gather(axis: int, x: Array, indices: Array) -> Array:
    if indices.ndim:
        return x.take(indices, axis)
    key: Any = (*[slice(None)] * range(x.ndim)[axis], int(indices), ...)
    return np.asarray(x[key])  # A view, where `take` would copy a column.


def _gather_elements(axis: int, x: Array, indices: Array) -> Array:
    sizes = [slice(size) for size in indices.shape]
    sizes[axis] = slice(None)
    return np.take_along_axis(x[tuple(sizes)], indices, axis)


def _reduce_sum(keepdims: int, x: Array, axes: Array) -> Array:
    sums = ordered_sum(x, axes.item())
    return np.expand_dims(sums, axes.item()) if keepdims else sums


def _concat(axis: int, *parts: Array) -> Array:
    return np.concatenate(parts, axis)


def _unsqueeze(x: Array, axes: Array) -> Array:
    return np.expand_dims(x, axes.tolist())


def _plain(function: Function) -> Callable[[], Function]:
    return lambda: function


def _cast(to: int) -> Function:
    return partial(np.asarray, dtype=_CASTS[to])


MEANINGS: dict[str, Callable[..., Function]] = {
    "Abs": _plain(np.abs),
    "Add": _plain(np.add),
    "ArgMax": lambda axis=0, keepdims=1: partial(np.argmax, axis=axis, keepdims=bool(keepdims)),
    "Cast": _cast,
    "Ceil": _plain(np.ceil),
    "Concat": lambda axis: partial(_concat, axis),
    "Div": _plain(np.divide),
    "Equal": _plain(np.equal),
    "Exp": _plain(np.exp),
    "Floor": _plain(np.floor),
    "Gather": lambda axis=0: partial(_gather, axis),
    "GatherElements": lambda axis=0: partial(_gather_elements, axis),
    "Greater": _plain(np.greater),
    "Identity": _plain(np.asarray),
    "IsNaN": _plain(np.isnan),
    "Less": _plain(np.less),
    "Log": _plain(np.log),
    "Max": _plain(np.maximum),
    "Min": _plain(np.minimum),
    "Mul": _plain(np.multiply),
    "ReduceSum": lambda keepdims=1: partial(_reduce_sum, keepdims),
    "Reshape": _plain(np.reshape),
    "Sigmoid": _plain(sigmoid),
    "Softmax": lambda axis=-1: partial(softmax, axis=axis),
    "Sub": _plain(np.subtract),
    "Unsqueeze": _plain(_unsqueeze),
    "Where": _plain(np.where),
    "ai.onnx.ml.LabelEncoder": _LabelEncoder,
}


def meaning_of(node: ir.Node) -> Function:
    held = {name: attribute.value for name, attribute in node.attributes.items()}
    arrays = {name: x.numpy() for name, x in held.items() if hasattr(x, "numpy")}
    return MEANINGS[operator(node)](**held | arrays)
