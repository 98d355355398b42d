"""`Primitive`, the base of every operation, and the two that have no operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorwright._base.errors import InputError, ShapeError
from tensorwright._primitives.lowering import Builder, Lowered, Pair, lowered_constant
from tensorwright._primitives.spec import Spec, product
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import Int64

_FREE_FOLD_BYTES = 4096


class Primitive:
    """One operation. A subclass is a frozen dataclass whose fields are the op's attributes."""

    moves_data: ClassVar[bool] = False
    """Whether results are copies of elements, so that `compute` also works on dimension names."""

    @property
    def name(self) -> str:
        """The op's type."""
        return type(self).__name__

    def infer(self, *args: Any, **kwargs: Any) -> Spec | list[Spec]:
        """The type and shape rule: from the operands' specs to the results'."""
        raise NotImplementedError

    def compute(self, *args: Any, **kwargs: Any) -> Any:
        """The meaning on NumPy arrays, or `None` if that is left to the engines."""
        return None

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
        for operand in operands:
            if operand.value is None and not (self.moves_data and operand.symbols is not None):
                return [spec]
        return [self._folded(spec, operands)] if operands and spec.value is None else [spec]

    def _folded(self, spec: Spec, operands: Sequence[Spec]) -> Spec:
        arrays: list[Any] = [x.symbols if x.value is None else x.value for x in operands]
        size = None if spec.dims is None else product(spec.dims)
        budget = max(sum(array.nbytes for array in arrays), _FREE_FOLD_BYTES)
        if isinstance(size, int) and size * spec.dtype.numpy.itemsize > budget:
            return spec  # Storing the result would make the file larger.
        if any(operand.value is None for operand in operands):
            return self._with_symbols(spec, operands, arrays)
        result = self._computed(arrays)
        if result is None:
            return spec
        with np.errstate(over="ignore"):
            array = np.asarray(result, spec.dtype.numpy)
        return Spec(spec.dtype, array.shape, array)

    def _with_symbols(self, spec: Spec, operands: Sequence[Spec], arrays: list[Array]) -> Spec:
        if spec.dtype is not Int64 or not all(map(self._is_moved, _open_positions(operands))):
            return spec
        return spec_of_sizes(np.asarray(self._computed(arrays), object))

    def _is_moved(self, position: int) -> bool:
        """Whether the operand at `position` is data, and not an index or a size."""
        return position == 0

    def _computed(self, arrays: list[Array]) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self.compute(*arrays)
        except (InputError, ShapeError):
            raise
        except (IndexError, ValueError) as error:
            raise InputError(f"{error}.") from None


def _open_positions(operands: Sequence[Spec]) -> list[int]:
    return [position for position, operand in enumerate(operands) if operand.value is None]


def spec_of_sizes(symbols: Array) -> Spec:
    """The spec of Int64 sizes, given as an object array of dimensions."""
    if all(isinstance(symbol, int) for symbol in symbols.flat):
        return Spec(Int64, symbols.shape, symbols.astype(np.int64))
    return Spec(Int64, symbols.shape, symbols=symbols)


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    """A value that is known when the graph is built."""

    _spec: Spec

    def infer(self) -> Spec:
        return self._spec

    def emit(self, builder: Builder, operands: Sequence[Lowered]) -> Sequence[Lowered]:
        assert self._spec.value is not None
        return [lowered_constant(builder, self._spec.dtype, self._spec.value)]


@dataclass(frozen=True, eq=False)
class Placeholder(Primitive):
    """An input of a model, or a parameter of a loop's body."""

    _spec: Spec
    input_name: str | None = None

    def infer(self) -> Spec:
        return self._spec
