"""The operators of an `Output`. Their overloads say which types and which data each takes."""

# mypy objects to a union as the type of `self`, yet checks calls against it correctly.
# mypy: disable-error-code="misc"

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, overload

from tensorwright._graph.kinds import (
    Bits,
    BoolData,
    ComplexData,
    FloatData,
    Has,
    Inexact,
    IntData,
    Ordered,
    T,
    TextData,
)
from tensorwright._graph.output_like import OutputLike
from tensorwright._primitives import elementwise
from tensorwright._primitives.layers import MatMul
from tensorwright._primitives.primitive import Primitive
from tensorwright._tensor import Tensor
from tensorwright.dtypes import (
    Boolean,
    Complex64,
    Complex128,
    Float32,
    Float64,
    IntOrUInt,
    RealDataType,
    ReducibleDataType,
)
from tensorwright.dtypes import ComplexDataType as Complex
from tensorwright.dtypes import DecimalDataType as Float
from tensorwright.dtypes import NonQuantizedDataType as Number

if TYPE_CHECKING:
    from tensorwright._graph.output import Output, Same


class Operators(OutputLike[T]):
    __slots__ = ()

    @staticmethod
    @abstractmethod
    def _applied(primitive: Primitive, *operands: object) -> Output[Any]:
        """The result of a primitive, of whose operands some may be host data."""

    @overload
    def __add__(self: Has[Number], other: Same[T] | IntData) -> Output[T]: ...
    @overload
    def __add__(self: Has[Inexact], other: FloatData) -> Output[T]: ...
    @overload
    def __add__(self: Has[Complex], other: ComplexData) -> Output[T]: ...
    def __add__(self: Any, other: object) -> Any:
        return _combine(elementwise.ADD, self, other)

    @overload
    def __radd__(self: Has[Number], other: Tensor[T] | IntData) -> Output[T]: ...
    @overload
    def __radd__(self: Has[Inexact], other: FloatData) -> Output[T]: ...
    @overload
    def __radd__(self: Has[Complex], other: ComplexData) -> Output[T]: ...
    def __radd__(self: Any, other: object) -> Any:
        return _reflect(elementwise.ADD, self, other)

    @overload
    def __sub__(self: Has[Number], other: Same[T] | IntData) -> Output[T]: ...
    @overload
    def __sub__(self: Has[Inexact], other: FloatData) -> Output[T]: ...
    @overload
    def __sub__(self: Has[Complex], other: ComplexData) -> Output[T]: ...
    def __sub__(self: Any, other: object) -> Any:
        return _combine(elementwise.SUBTRACT, self, other)

    @overload
    def __rsub__(self: Has[Number], other: Tensor[T] | IntData) -> Output[T]: ...
    @overload
    def __rsub__(self: Has[Inexact], other: FloatData) -> Output[T]: ...
    @overload
    def __rsub__(self: Has[Complex], other: ComplexData) -> Output[T]: ...
    def __rsub__(self: Any, other: object) -> Any:
        return _reflect(elementwise.SUBTRACT, self, other)

    @overload
    def __mul__(self: Has[Number], other: Same[T] | IntData) -> Output[T]: ...
    @overload
    def __mul__(self: Has[Inexact], other: FloatData) -> Output[T]: ...
    @overload
    def __mul__(self: Has[Complex], other: ComplexData) -> Output[T]: ...
    def __mul__(self: Any, other: object) -> Any:
        return _combine(elementwise.MULTIPLY, self, other)

    @overload
    def __rmul__(self: Has[Number], other: Tensor[T] | IntData) -> Output[T]: ...
    @overload
    def __rmul__(self: Has[Inexact], other: FloatData) -> Output[T]: ...
    @overload
    def __rmul__(self: Has[Complex], other: ComplexData) -> Output[T]: ...
    def __rmul__(self: Any, other: object) -> Any:
        return _reflect(elementwise.MULTIPLY, self, other)

    @overload
    def __pow__(self: Has[Number], other: Same[T] | IntData) -> Output[T]: ...
    @overload
    def __pow__(self: Has[Inexact], other: FloatData) -> Output[T]: ...
    @overload
    def __pow__(self: Has[Complex], other: ComplexData) -> Output[T]: ...
    def __pow__(self: Any, other: object) -> Any:
        return _combine(elementwise.POW, self, other)

    @overload
    def __rpow__(self: Has[Number], other: Tensor[T] | IntData) -> Output[T]: ...
    @overload
    def __rpow__(self: Has[Inexact], other: FloatData) -> Output[T]: ...
    @overload
    def __rpow__(self: Has[Complex], other: ComplexData) -> Output[T]: ...
    def __rpow__(self: Any, other: object) -> Any:
        return _reflect(elementwise.POW, self, other)

    @overload
    def __truediv__(self: Has[Inexact], other: Same[T] | FloatData) -> Output[T]: ...
    @overload
    def __truediv__(self: Has[Complex], other: ComplexData) -> Output[T]: ...
    def __truediv__(self: Any, other: object) -> Any:
        return _combine(elementwise.DIVIDE, self, other)

    @overload
    def __rtruediv__(self: Has[Inexact], other: Tensor[T] | FloatData) -> Output[T]: ...
    @overload
    def __rtruediv__(self: Has[Complex], other: ComplexData) -> Output[T]: ...
    def __rtruediv__(self: Any, other: object) -> Any:
        return _reflect(elementwise.DIVIDE, self, other)

    @overload
    def __floordiv__(self: Has[RealDataType], other: Same[T] | IntData) -> Output[T]: ...
    @overload
    def __floordiv__(self: Has[Float], other: FloatData) -> Output[T]: ...
    def __floordiv__(self: Any, other: object) -> Any:
        return _combine(elementwise.FLOOR_DIVIDE, self, other)

    @overload
    def __rfloordiv__(self: Has[RealDataType], other: Tensor[T] | IntData) -> Output[T]: ...
    @overload
    def __rfloordiv__(self: Has[Float], other: FloatData) -> Output[T]: ...
    def __rfloordiv__(self: Any, other: object) -> Any:
        return _reflect(elementwise.FLOOR_DIVIDE, self, other)

    @overload
    def __mod__(self: Has[RealDataType], other: Same[T] | IntData) -> Output[T]: ...
    @overload
    def __mod__(self: Has[Float], other: FloatData) -> Output[T]: ...
    def __mod__(self: Any, other: object) -> Any:
        return _combine(elementwise.REMAINDER, self, other)

    @overload
    def __rmod__(self: Has[RealDataType], other: Tensor[T] | IntData) -> Output[T]: ...
    @overload
    def __rmod__(self: Has[Float], other: FloatData) -> Output[T]: ...
    def __rmod__(self: Any, other: object) -> Any:
        return _reflect(elementwise.REMAINDER, self, other)

    @overload
    def __matmul__(self: Has[Number], other: Same[T] | IntData) -> Output[T]: ...
    @overload
    def __matmul__(self: Has[Inexact], other: FloatData) -> Output[T]: ...
    def __matmul__(self: Any, other: object) -> Any:
        return _combine(MatMul(), self, other)

    @overload
    def __rmatmul__(self: Has[Number], other: Tensor[T] | IntData) -> Output[T]: ...
    @overload
    def __rmatmul__(self: Has[Inexact], other: FloatData) -> Output[T]: ...
    def __rmatmul__(self: Any, other: object) -> Any:
        return _reflect(MatMul(), self, other)

    @overload
    def __and__(self: Has[Bits], other: Same[T] | BoolData) -> Output[T]: ...
    @overload
    def __and__(self: Has[IntOrUInt], other: IntData) -> Output[T]: ...
    def __and__(self: Any, other: object) -> Any:
        return _combine(elementwise.AND, self, other)

    @overload
    def __rand__(self: Has[Bits], other: Tensor[T] | BoolData) -> Output[T]: ...
    @overload
    def __rand__(self: Has[IntOrUInt], other: IntData) -> Output[T]: ...
    def __rand__(self: Any, other: object) -> Any:
        return _reflect(elementwise.AND, self, other)

    @overload
    def __or__(self: Has[Bits], other: Same[T] | BoolData) -> Output[T]: ...
    @overload
    def __or__(self: Has[IntOrUInt], other: IntData) -> Output[T]: ...
    def __or__(self: Any, other: object) -> Any:
        return _combine(elementwise.OR, self, other)

    @overload
    def __ror__(self: Has[Bits], other: Tensor[T] | BoolData) -> Output[T]: ...
    @overload
    def __ror__(self: Has[IntOrUInt], other: IntData) -> Output[T]: ...
    def __ror__(self: Any, other: object) -> Any:
        return _reflect(elementwise.OR, self, other)

    @overload
    def __xor__(self: Has[Bits], other: Same[T] | BoolData) -> Output[T]: ...
    @overload
    def __xor__(self: Has[IntOrUInt], other: IntData) -> Output[T]: ...
    def __xor__(self: Any, other: object) -> Any:
        return _combine(elementwise.XOR, self, other)

    @overload
    def __rxor__(self: Has[Bits], other: Tensor[T] | BoolData) -> Output[T]: ...
    @overload
    def __rxor__(self: Has[IntOrUInt], other: IntData) -> Output[T]: ...
    def __rxor__(self: Any, other: object) -> Any:
        return _reflect(elementwise.XOR, self, other)

    def __lshift__(self: Has[IntOrUInt], other: Same[T] | IntData) -> Output[T]:
        return _combine(elementwise.SHIFT_LEFT, self, other)

    def __rlshift__(self: Has[IntOrUInt], other: Tensor[T] | IntData) -> Output[T]:
        return _reflect(elementwise.SHIFT_LEFT, self, other)

    def __rshift__(self: Has[IntOrUInt], other: Same[T] | IntData) -> Output[T]:
        return _combine(elementwise.SHIFT_RIGHT, self, other)

    def __rrshift__(self: Has[IntOrUInt], other: Tensor[T] | IntData) -> Output[T]:
        return _reflect(elementwise.SHIFT_RIGHT, self, other)

    @overload
    def __lt__(self: Has[Ordered], other: Same[T] | IntData) -> Output[Boolean]: ...
    @overload
    def __lt__(self: Has[Float], other: FloatData) -> Output[Boolean]: ...
    def __lt__(self: Any, other: object) -> Any:
        return _combine(elementwise.LESS, self, other)

    @overload
    def __le__(self: Has[Ordered], other: Same[T] | IntData) -> Output[Boolean]: ...
    @overload
    def __le__(self: Has[Float], other: FloatData) -> Output[Boolean]: ...
    def __le__(self: Any, other: object) -> Any:
        return _combine(elementwise.LESS_EQUAL, self, other)

    @overload
    def __gt__(self: Has[Ordered], other: Same[T] | IntData) -> Output[Boolean]: ...
    @overload
    def __gt__(self: Has[Float], other: FloatData) -> Output[Boolean]: ...
    def __gt__(self: Any, other: object) -> Any:
        return _combine(elementwise.GREATER, self, other)

    @overload
    def __ge__(self: Has[Ordered], other: Same[T] | IntData) -> Output[Boolean]: ...
    @overload
    def __ge__(self: Has[Float], other: FloatData) -> Output[Boolean]: ...
    def __ge__(self: Any, other: object) -> Any:
        return _combine(elementwise.GREATER_EQUAL, self, other)

    def __eq__(  # type: ignore[override]
        self: Has[ReducibleDataType], other: Same[T] | ComplexData | TextData
    ) -> Output[Boolean]:
        return _combine(elementwise.EQUAL, self, other)

    def __ne__(  # type: ignore[override]
        self: Has[ReducibleDataType], other: Same[T] | ComplexData | TextData
    ) -> Output[Boolean]:
        return _combine(elementwise.NOT_EQUAL, self, other)

    __hash__ = object.__hash__

    def __neg__(self: Has[Number]) -> Output[T]:
        return _combine(elementwise.NEGATIVE, self)

    def __pos__(self: Has[Number]) -> Output[T]:
        return _combine(elementwise.POSITIVE, self)

    def __invert__(self: Has[Bits]) -> Output[T]:
        return _combine(elementwise.INVERT, self)

    @overload
    def __abs__(self: Has[RealDataType]) -> Output[T]: ...
    @overload
    def __abs__(self: Has[Complex64]) -> Output[Float32]: ...
    @overload
    def __abs__(self: Has[Complex128]) -> Output[Float64]: ...
    def __abs__(self: Any) -> Any:
        return _combine(elementwise.ABS, self)


def _combine(primitive: Primitive, x: Any, *others: object) -> Output[Any]:
    result: Output[Any] = x._applied(primitive, x, *others)
    return result


def _reflect(primitive: Primitive, x: Any, other: object) -> Output[Any]:
    result: Output[Any] = x._applied(primitive, other, x)
    return result
