"""`Primitive`, the base of every operation, and those that have no operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorwright._base.errors import InputError, ShapeError
from tensorwright._primitives.lowering import Builder, Lowered, Pair, lowered_constant
from tensorwright._primitives.size_values import fits
from tensorwright._primitives.sizes import Dim
from tensorwright._primitives.spec import Spec, product
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import Boolean, DataType, Int32, Int64

_FREE_FOLD_BYTES = 4096
_MOST_FOLLOWED = 64
"""A value with more elements is data, and not a list of sizes."""
_FOLLOWED_TYPES = (Int64, Int32, Boolean)


class Primitive:
    """One operation. A subclass is a frozen dataclass whose fields are the op's attributes."""

    moves_data: ClassVar[bool] = False
    """Whether results are copies of elements, so that `compute` also works on symbolic sizes."""

    folds: ClassVar[bool] = True
    """Whether the result for constant operands is computed at once."""

    @property
    def name(self) -> str:
        """The op's type."""
        return type(self).__name__

    def infer(self, *args: Any, **kwargs: Any) -> Spec | list[Spec]:
        """The type and shape rule: from the operands' specs to the results'."""
        raise NotImplementedError

    def compute(self, *args: Any, **kwargs: Any) -> Any:
        """The meaning on NumPy arrays."""
        raise NotImplementedError

    def follow(self, operands: Sequence[Spec]) -> Any:
        """The meaning on operands that were computed from shapes, or `None` if there is none."""
        if not self.moves_data or any(x.value is None for x in operands[1:]):
            return None
        return self.compute(symbols_of(operands[0]), *(x.value for x in operands[1:]))

    def lower(self, *args: Any, **kwargs: Any) -> Lowered:
        """Write the ONNX for operands that are not complex."""
        raise NotImplementedError

    def lower_complex(self, *args: Any, **kwargs: Any) -> Lowered:
        """Write the ONNX for complex operands. By default each part is treated by itself."""
        re: Any = self.lower(*(x.re if isinstance(x, Pair) else x for x in args))
        im: Any = self.lower(*(x.im if isinstance(x, Pair) else x for x in args))
        return Pair(re, im)

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> Sequence[Lowered]:
        """Write the ONNX for every result."""
        if Pair in map(type, operands):
            return [self.lower_complex(*operands)]
        return [self.lower(*operands)]

    def results(self, operands: Sequence[Spec]) -> list[Spec]:
        """Check the operands and describe the results, folding constants."""
        spec = self.infer(*operands)
        if isinstance(spec, list):
            return spec
        if spec.value is not None or not operands:
            return [spec]
        for operand in operands:
            if operand.value is None:
                return [self._followed(spec, operands) if _could_be_sizes(spec) else spec]
        return [self._folded(spec, operands) if self.folds else spec]

    def _folded(self, spec: Spec, operands: Sequence[Spec]) -> Spec:
        arrays: list[Any] = [x.value for x in operands]
        size = None if spec.dims is None else product(spec.dims)
        budget = max(sum(array.nbytes for array in arrays), _FREE_FOLD_BYTES)
        if isinstance(size, int) and size * spec.dtype.numpy.itemsize > budget:
            return spec  # Storing the result would make the file larger.
        with np.errstate(over="ignore"):
            array = np.asarray(_guarded(self.compute, *arrays), spec.dtype.numpy)
        return Spec(spec.dtype, array.shape, array)

    def _followed(self, spec: Spec, operands: Sequence[Spec]) -> Spec:
        is_known = [x.value is not None or x.symbols is not None for x in operands]
        if not any(is_known) or not all(map(_could_be_sizes, operands)):
            return spec
        symbols = _guarded(self.follow, operands)
        return spec if symbols is None else spec_of_sizes(np.asarray(symbols, object), spec.dtype)


def _guarded(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except (InputError, ShapeError):
        raise
    except (IndexError, ValueError) as error:
        raise InputError(f"{error}.") from None


def _could_be_sizes(spec: Spec) -> bool:
    if spec.dtype not in _FOLLOWED_TYPES or spec.dims is None:
        return False
    fixed = [dim for dim in spec.dims if isinstance(dim, int)]
    return len(fixed) == len(spec.dims) and math.prod(fixed) <= _MOST_FOLLOWED


def symbols_of(spec: Spec) -> Array:
    """What is known of each element of a small value of integers or Booleans."""
    if spec.value is not None:
        return spec.value.astype(np.int64).astype(object)
    shape: Any = spec.dims
    return np.full(shape, None, object) if spec.symbols is None else spec.symbols


def follow_each(function: Callable[..., Dim], operands: Sequence[Spec]) -> Any:
    """Apply a function of sizes to each element of operands that broadcast."""
    return np.frompyfunc(function, len(operands), 1)(*map(symbols_of, operands))


def spec_of_sizes(symbols: Array, dtype: type[DataType] = Int64) -> Spec:
    """The spec of a value whose elements are given as an object array of symbolic sizes."""
    bits = 32 if dtype is Int32 else 64
    known = [symbol if fits(symbol, bits) else None for symbol in symbols.flat]
    if all(isinstance(symbol, int) for symbol in known):
        return Spec(dtype, symbols.shape, symbols.astype(dtype.numpy))
    if all(symbol is None for symbol in known):
        return Spec(dtype, symbols.shape)
    return Spec(dtype, symbols.shape, symbols=np.array(known, object).reshape(symbols.shape))


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    """A value that is known when the graph is built."""

    _spec: Spec

    def infer(self) -> Spec:
        return self._spec

    def compute(self) -> Any:
        return self._spec.value

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> Sequence[Lowered]:
        assert self._spec.value is not None
        return [lowered_constant(builder, self._spec.dtype, self._spec.value)]


@dataclass(frozen=True, eq=False)
class Weight(Primitive):
    """A large constant of an imported model. Only `compute` reads it, so nothing is folded."""

    _spec: Spec
    _read: Callable[[], Array]

    def infer(self) -> Spec:
        return self._spec

    def compute(self) -> Array:
        return self._read()

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> Sequence[Lowered]:
        return [lowered_constant(builder, self._spec.dtype, self._read())]


@dataclass(frozen=True, eq=False)
class Placeholder(Primitive):
    """An input of a model, or a parameter of a loop's body."""

    _spec: Spec
    input_name: str | None = None

    def infer(self) -> Spec:
        return self._spec


@dataclass(frozen=True, eq=False)
class VariableValue(Primitive):
    """A variable's value at the start of a call. It is never folded, since it may be replaced."""

    _spec: Spec
    _initial: Array
    variable_name: str

    @property
    def name(self) -> str:
        return "Variable"

    def infer(self) -> Spec:
        return self._spec

    def compute(self) -> Array:
        return self._initial
