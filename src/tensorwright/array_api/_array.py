"""`Array`: an output with NumPy's manners."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, Self, final

import numpy as np

from tensorwright._base.errors import DTypeError, InputError, RunError, ShapeError
from tensorwright._graph import Output
from tensorwright._ops.arguments import dims_of, length
from tensorwright.array_api._assignment import View, assigned, fitted
from tensorwright.array_api._dispatch import IMPLEMENTATIONS, call, name_of, normalised
from tensorwright.array_api._operands import converted, is_weak, plain_key, value_of
from tensorwright.array_api._storage import Storage
from tensorwright.array_api._values import (
    Data,
    check_device,
)
from tensorwright.dtypes import Boolean

_Operator = Callable[["Array", Any], "Array"]
_NOT_NUMPY = (
    "NumPy cannot hold it, so make the other side an array too, with tensorwright.array_api: "
    "xp.asarray(table)[x] for table[x], xp.asarray for np.array, and xp.zeros for np.zeros. "
    "Join arrays with np.stack or np.column_stack, not a list or np.c_, and convert with astype."
)
_BITWISE = np.bitwise_and, np.bitwise_or, np.bitwise_xor
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


class OutOfRange(InputError, IndexError):
    """Also an `IndexError`, as NumPy's is."""


def _operate(ufunc: np.ufunc, *operands: Any) -> Array:
    """An operator's result. Among open sizes and Python's numbers, it follows Python."""
    if not all(map(is_weak, operands)):
        result: Array = IMPLEMENTATIONS[ufunc](*operands)
        return result
    if ufunc not in _BITWISE:
        operands = tuple(map(_counted, operands))
    if ufunc is np.power and type(operands[1]) is int and operands[1] < 0:
        operands = operands[0], float(operands[1])
    return _Number(IMPLEMENTATIONS[ufunc](*operands)._value)


def _counted(number: Any) -> Any:
    """In Python's arithmetic, a Boolean is an integer."""
    is_truth = isinstance(number, _Number) and number.dtype.kind == "b"
    return _Number(converted(number, int)) if is_truth else number


def _operator(ufunc: np.ufunc) -> _Operator:
    def method(self: Array, other: Any, /) -> Array:
        is_square = ufunc is np.power and type(other) is int and other == 2
        if is_square and self.dtype.kind == "b" and not self._is_scalar:
            return _operate(np.square, self)  # NumPy's shortcut, which gives another type.
        return _operate(ufunc, self, other)

    return method


def _operators(ufunc: np.ufunc) -> tuple[_Operator, _Operator, _Operator]:
    """The operator, its reflection, and its form in place."""
    forward = _operator(ufunc)

    def in_place(self: Array, other: Any, /) -> Array:
        result = forward(self, other)
        return result if self._is_scalar else self._receive(result)

    return forward, lambda self, other: _operate(ufunc, other, self), in_place


def _unary(ufunc: np.ufunc) -> Callable[[Array], Array]:
    return lambda self: _operate(ufunc, self)


def _method(function: Any) -> Callable[..., Array]:
    def method(self: Array, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__array_function__(function, (), (self, *arguments), keywords)

    method.__doc__ = f"`np.{function.__name__}` of this array."
    return method


class Array(Storage):
    """An `Output` that behaves as a NumPy array does. Make one with `asarray`.

    An array of constants is eager: it has its value at once. Any other has a value only when its
    model runs.

    >>> import tensorwright.array_api as xp
    >>> x = xp.asarray(tw.placeholder(tw.Int32, ["n", 3]))
    >>> (x / np.max(x, axis=1, keepdims=True)).T
    <Array float64[3, n]>
    """

    __pandas_priority__ = 5000  # Above a frame's, so that pandas leaves an operator to us.

    _indexed: tuple[int, object] | None = None
    """For a view by index: the id of the array that was indexed, and the key."""

    @property
    def shape(self) -> tuple[Any, ...]:
        """The sizes. An open one is a lazy integer, which serves in arithmetic and in shapes."""
        if not isinstance(value := self._value, Output):
            return tuple(value.shape)
        dims = enumerate(dims_of(value))
        return tuple(
            dim if isinstance(dim, int) else _Number(length(value, at)) for at, dim in dims
        )

    @property
    def size(self) -> Any:
        """The number of elements, which is a lazy integer if a size is open."""
        return math.prod(self.shape)

    @property
    def device(self) -> str:
        """`"cpu"`. A session chooses where the model runs."""
        return "cpu"

    @property
    def T(self) -> Array:
        """The axes in reverse order."""
        return self.transpose()

    @property
    def mT(self) -> Array:
        """The last two axes swapped."""
        return self.swapaxes(-1, -2)

    real, imag = property(_method(np.real)), property(_method(np.imag))

    def to_device(self, device: object, /, *, stream: object = None) -> Self:
        """This array."""
        check_device(device)
        return self

    def reshape(self, *shape: Any, **keywords: Any) -> Array:
        """`np.reshape` of this array, to one shape or to its sizes."""
        return _method(np.reshape)(self, shape[0] if len(shape) == 1 else shape, **keywords)

    def transpose(self, *axes: Any) -> Array:
        """`np.transpose` of this array."""
        return _method(np.transpose)(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Array:
        """A copy with one axis."""
        return self.ravel(order).copy()

    def copy(self, order: str = "C") -> Array:
        """An array of the same values that shares no memory with this one."""
        return self.astype(self.dtype)

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> Array:
        """`np.astype` of this array."""
        return _method(np.astype)(self, dtype, copy=copy)

    def conj(self) -> Array:
        """The complex conjugate. As in NumPy, that of a real array is the array itself."""
        return _operate(np.conjugate, self) if self.dtype.kind == "c" else self

    def fill(self, value: object) -> None:
        """Set every element."""
        self[...] = value

    def sort(self, axis: int = -1, kind: str | None = None) -> None:
        """Sort in place."""
        self._become(_method(np.sort)(self, axis).output)

    def item(self) -> Any:
        """The one element of an eager array."""
        return self.__array__().item()

    def tolist(self) -> Any:
        """The elements of an eager array."""
        return self.__array__().tolist()

    all, any, sum, prod = map(_method, (np.all, np.any, np.sum, np.prod))
    min, max, argmin, argmax = map(_method, (np.min, np.max, np.argmin, np.argmax))
    mean, std, var, trace = map(_method, (np.mean, np.std, np.var, np.trace))
    cumsum, cumprod, clip, round = map(_method, (np.cumsum, np.cumprod, np.clip, np.round))
    dot, take, put, argpartition = map(_method, (np.dot, np.take, np.put, np.argpartition))
    ravel, squeeze, swapaxes, repeat = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.repeat))
    argsort, searchsorted, diagonal = map(_method, (np.argsort, np.searchsorted, np.diagonal))
    nonzero: Callable[..., Any] = _method(np.nonzero)
    conjugate = conj

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__, __abs__, __invert__ = map(
        _unary, (np.negative, np.positive, np.abs, np.invert)
    )

    def __divmod__(self, other: Any, /) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: Any, /) -> tuple[Array, Array]:
        return other // self, other % self

    def __round__(self, ndigits: int | None = None, /) -> Array:
        if ndigits is None:  # Python's `round` then gives one of its own integers.
            return (Array if self.ndim else _Number)(converted(self.round(), int))
        return self.round(ndigits)

    def __contains__(self, value: object, /) -> bool:
        return bool((self == value).any())

    def __getitem__(self, key: Any, /) -> Array:
        items = plain_key(key)
        try:
            if len(items) == 1 and _is_truth(items[0]):
                return Array(self.output[None][items[0][None]])
            is_basic = not any(
                isinstance(x, Output) and (x.rank or x.dtype is Boolean) for x in items
            )
            is_element = len(items) == self.ndim and all(isinstance(x, int | Output) for x in items)
            if is_element or not is_basic:
                return Array(self.output[items])
            view = self._view(View(lambda x: x[items], items))
        except (InputError, ShapeError, RunError) as error:
            raise OutOfRange(str(error)) from None
        view._indexed = id(self), key
        return view

    def __setitem__(self, key: Any, value: Any, /) -> None:
        if isinstance(value, Array) and value._memory is self._memory is not None:
            source = value._indexed
            if source and source[0] == id(self) and source[1] is key:
                return  # The end of `x[key] += y`, whose view has made the change already.
        items, new = plain_key(key), converted(value, self.dtype)
        if len(items) == 1 and _is_truth(items[0]):
            self._become(assigned(self.output[None], (items[0][None],), new)[0])
        else:
            self._become(assigned(self.output, items, new))

    def _view(self, step: View) -> Array:
        view = Array(step.move(self.output))
        if not self._is_scalar:
            self._share(view, step)
        return view

    def _receive(self, result: Any) -> Array:
        """Be the `out` of a ufunc."""
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise DTypeError(f"Cannot store {result.dtype} in {self!r} in place. Write x = x + y.")
        self._become(fitted(converted(result, self.dtype), self.output))
        return self

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("An array without axes has no length.")
        if not isinstance(size := self.shape[0], int):
            raise DTypeError(f"len() must give a number, which {self!r} lacks. Use x.shape[0].")
        return size

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def _data(self, fix: str) -> Data:
        if isinstance(value := self._value, Output):
            raise DTypeError(f"{self!r} has no value until its model runs. {fix}")
        return value

    def __bool__(self) -> bool:
        fix = "Choose elements with np.where, or a branch with tw.cond(test.output, ...)."
        return bool(self._data(f"{fix} Write & | ~ for and, or, not."))

    def __int__(self) -> int:
        return int(self._data("Convert it with x.astype(int), which also serves in slices."))

    def __float__(self) -> float:
        return float(
            self._data("Convert it with x.astype(float), and use np's functions, not math's.")
        )

    def __complex__(self) -> complex:
        return complex(self._data("Convert it with x.astype(complex)."))

    def __index__(self) -> int:
        return operator.index(self._data(_NOT_NUMPY))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Data:
        data = self._data(_NOT_NUMPY)
        if data.dtype.hasobject:
            data = np.asarray(np.frompyfunc(bytes.decode, 1, 1)(data), object)
        if copy is False:
            raise InputError("NumPy cannot share an array's memory. Allow a copy.")
        return np.array(data, dtype)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        if copy is False:
            raise BufferError("An array's memory cannot be shared. Allow a copy.")
        return self.__array__().__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise InputError(f"Expected a version among {API_VERSIONS}; got {api_version!r}.")
        return sys.modules[__name__.rpartition(".")[0]]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), inputs, keywords)

    def __array_function__(
        self, function: Any, types: object, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        arguments, keywords = normalised(function, arguments, keywords)
        out = keywords.pop("out", None)
        [out] = out if isinstance(out, tuple) else [out]
        if not (out is None or isinstance(out, Array)):
            raise DTypeError(
                f"A NumPy array cannot take {name_of(function)}'s result. {_NOT_NUMPY}"
            )
        if out is None:
            return call(function, arguments, keywords)
        mask = keywords.pop("where", True) if isinstance(function, np.ufunc) else True
        result = call(function, arguments, keywords)
        return out._receive(result if mask is True else np.where(mask, result, out))

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__array_namespace__().asarray, (self.__array__(),)

    def __repr__(self) -> str:
        if isinstance(value := self._value, Output):
            return f"<Array {value._spec}>"
        return f"Array({np.array2string(value, separator=', ', prefix='Array(')}, {value.dtype})"


@final
class _Number(Array):
    """An open size, or arithmetic on one. Like a Python number, it takes the other operand's type.

    It equals `None`, which is how libraries that follow the standard look for an open size.
    """

    _is_weak = True

    def __eq__(self, other: object, /) -> Any:
        return other is None or _operate(np.equal, self, other)

    def __ne__(self, other: object, /) -> Any:
        return other is not None and _operate(np.not_equal, self, other)

    __hash__ = object.__hash__

    def __round__(self, ndigits: int | None = None, /) -> Array:
        return _Number(super().__round__(ndigits)._value)

    def __repr__(self) -> str:
        sizes = self.output._spec.sizes if self.dtype.kind == "i" else None
        return f"<open size {sizes[0]}>" if sizes and sizes[0] else "<open size>"


def array_of(x: Any) -> Array:
    """`x` if it is an array, or else an array of it."""
    return x if isinstance(x, Array) else Array(value_of(x))


def new_array(value: Any) -> Array:
    """An array that stays one even without axes, unlike the result of arithmetic."""
    array = Array(value)
    array._is_scalar = False
    return array


def _is_truth(item: object) -> bool:
    return isinstance(item, Output) and item.dtype is Boolean and item.rank == 0
