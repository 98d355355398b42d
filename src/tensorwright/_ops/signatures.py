"""The static types that whole groups of two-operand functions share.

Each decorator changes nothing at run time. Host data may stand on either side, if the other is an
output whose type can hold it.
"""

# An int is also a float to mypy, which finds overlaps; the first overload that fits is right.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, overload

from tensorwright._graph.kinds import (
    BoolData,
    ComplexData,
    ComplexT,
    ElementT,
    FloatData,
    FloatT,
    InexactT,
    IntData,
    IntegerT,
    NumberT,
    OrderedT,
    RealT,
    TextData,
)
from tensorwright._graph.output import Output, Same
from tensorwright._tensor import Tensor
from tensorwright.dtypes import Boolean


class Arithmetic(Protocol):
    @overload
    def __call__(self, x1: Output[NumberT], x2: Same[NumberT] | IntData, /) -> Output[NumberT]: ...
    @overload
    def __call__(
        self, x1: Tensor[NumberT] | IntData, x2: Output[NumberT], /
    ) -> Output[NumberT]: ...
    @overload
    def __call__(self, x1: Output[InexactT], x2: FloatData, /) -> Output[InexactT]: ...
    @overload
    def __call__(self, x1: FloatData, x2: Output[InexactT], /) -> Output[InexactT]: ...
    @overload
    def __call__(self, x1: Output[ComplexT], x2: ComplexData, /) -> Output[ComplexT]: ...
    @overload
    def __call__(self, x1: ComplexData, x2: Output[ComplexT], /) -> Output[ComplexT]: ...


def arithmetic(function: Callable[[Any, Any], Output[Any]]) -> Arithmetic:
    return function


class Division(Protocol):
    @overload
    def __call__(
        self, x1: Output[InexactT], x2: Same[InexactT] | FloatData, /
    ) -> Output[InexactT]: ...
    @overload
    def __call__(
        self, x1: Tensor[InexactT] | FloatData, x2: Output[InexactT], /
    ) -> Output[InexactT]: ...
    @overload
    def __call__(self, x1: Output[ComplexT], x2: ComplexData, /) -> Output[ComplexT]: ...
    @overload
    def __call__(self, x1: ComplexData, x2: Output[ComplexT], /) -> Output[ComplexT]: ...


def division(function: Callable[[Any, Any], Output[Any]]) -> Division:
    return function


class OnReals(Protocol):
    @overload
    def __call__(self, x1: Output[RealT], x2: Same[RealT] | IntData, /) -> Output[RealT]: ...
    @overload
    def __call__(self, x1: Tensor[RealT] | IntData, x2: Output[RealT], /) -> Output[RealT]: ...
    @overload
    def __call__(self, x1: Output[FloatT], x2: FloatData, /) -> Output[FloatT]: ...
    @overload
    def __call__(self, x1: FloatData, x2: Output[FloatT], /) -> Output[FloatT]: ...


def on_reals(function: Callable[[Any, Any], Output[Any]]) -> OnReals:
    return function


class OnOrdered(Protocol):
    @overload
    def __call__(
        self, x1: Output[OrderedT], x2: Same[OrderedT] | IntData, /
    ) -> Output[OrderedT]: ...
    @overload
    def __call__(
        self, x1: Tensor[OrderedT] | IntData, x2: Output[OrderedT], /
    ) -> Output[OrderedT]: ...
    @overload
    def __call__(self, x1: Output[FloatT], x2: FloatData, /) -> Output[FloatT]: ...
    @overload
    def __call__(self, x1: FloatData, x2: Output[FloatT], /) -> Output[FloatT]: ...


def on_ordered(function: Callable[[Any, Any], Output[Any]]) -> OnOrdered:
    return function


class OnFloats(Protocol):
    @overload
    def __call__(self, x1: Output[FloatT], x2: Same[FloatT] | FloatData, /) -> Output[FloatT]: ...
    @overload
    def __call__(self, x1: Tensor[FloatT] | FloatData, x2: Output[FloatT], /) -> Output[FloatT]: ...


def on_floats(function: Callable[[Any, Any], Output[Any]]) -> OnFloats:
    return function


class OnIntegers(Protocol):
    @overload
    def __call__(
        self, x1: Output[IntegerT], x2: Same[IntegerT] | IntData, /
    ) -> Output[IntegerT]: ...
    @overload
    def __call__(
        self, x1: Tensor[IntegerT] | IntData, x2: Output[IntegerT], /
    ) -> Output[IntegerT]: ...


def on_integers(function: Callable[[Any, Any], Output[Any]]) -> OnIntegers:
    return function


class OnBits(Protocol):
    @overload
    def __call__(
        self, x1: Output[IntegerT], x2: Same[IntegerT] | IntData, /
    ) -> Output[IntegerT]: ...
    @overload
    def __call__(
        self, x1: Tensor[IntegerT] | IntData, x2: Output[IntegerT], /
    ) -> Output[IntegerT]: ...
    @overload
    def __call__(self, x1: Output[Boolean], x2: Same[Boolean] | BoolData, /) -> Output[Boolean]: ...
    @overload
    def __call__(
        self, x1: Tensor[Boolean] | BoolData, x2: Output[Boolean], /
    ) -> Output[Boolean]: ...


def on_bits(function: Callable[[Any, Any], Output[Any]]) -> OnBits:
    return function


class OnBooleans(Protocol):
    @overload
    def __call__(self, x1: Output[Boolean], x2: Same[Boolean] | BoolData, /) -> Output[Boolean]: ...
    @overload
    def __call__(
        self, x1: Tensor[Boolean] | BoolData, x2: Output[Boolean], /
    ) -> Output[Boolean]: ...


def on_booleans(function: Callable[[Any, Any], Output[Any]]) -> OnBooleans:
    return function


class Comparison(Protocol):
    @overload
    def __call__(
        self, x1: Output[OrderedT], x2: Same[OrderedT] | IntData, /
    ) -> Output[Boolean]: ...
    @overload
    def __call__(
        self, x1: Tensor[OrderedT] | IntData, x2: Output[OrderedT], /
    ) -> Output[Boolean]: ...
    @overload
    def __call__(self, x1: Output[FloatT], x2: FloatData, /) -> Output[Boolean]: ...
    @overload
    def __call__(self, x1: FloatData, x2: Output[FloatT], /) -> Output[Boolean]: ...


def comparison(function: Callable[[Any, Any], Output[Any]]) -> Comparison:
    return function


class Equality(Protocol):
    @overload
    def __call__(
        self, x1: Output[ElementT], x2: Same[ElementT] | ComplexData | TextData, /
    ) -> Output[Boolean]: ...
    @overload
    def __call__(
        self, x1: Tensor[ElementT] | ComplexData | TextData, x2: Output[ElementT], /
    ) -> Output[Boolean]: ...


def equality(function: Callable[[Any, Any], Output[Any]]) -> Equality:
    return function
