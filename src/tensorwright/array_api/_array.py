"""`Array`: an output with NumPy's manners."""

from __future__ import annotations

import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, Self, TypeVar, final
from weakref import WeakValueDictionary

import numpy as np

from tensorwright._base.errors import DTypeError, InputError, RunError, ShapeError
from tensorwright._graph import Output
from tensorwright._graph.output_like import HoldsOutput
from tensorwright._ops.arguments import checked, dims_of, length
from tensorwright._ops.manipulation import stack
from tensorwright.array_api._assignment import View, assigned, fitted, written_through
from tensorwright.array_api._values import (
    Data,
    DType,
    Value,
    check_device,
    data_of,
    output_of,
    settled,
    strict_type,
)
from tensorwright.dtypes import Boolean

F = TypeVar("F", bound=Callable[..., Any])
_Operator = Callable[["Array", Any], "Array"]
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
IMPLEMENTATIONS: dict[object, Callable[..., Any]] = {}
"""Ours for each of NumPy's functions and ufuncs. The other modules fill it in."""


def implements(*functions: object) -> Callable[[F], F]:
    """Have NumPy's functions call the decorated one, which takes arguments in their order."""

    def register(ours: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, ours))
        return ours

    return register


class OutOfRange(InputError, IndexError):
    """Also an `IndexError`, as NumPy's is."""


class _Memory:
    """What views share: the value of their base, which may be gone, and the arrays still alive."""

    def __init__(self, base: Value) -> None:
        self.base = base
        self.arrays: WeakValueDictionary[int, Array] = WeakValueDictionary()


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> _Operator:
    def method(self: Array, other: Any, /) -> Array:
        result: Array = IMPLEMENTATIONS[ufunc](*((other, self) if is_reflected else (self, other)))
        return _Number(result._value) if is_weak(self) and is_weak(other) else result

    return method


def _operators(ufunc: np.ufunc) -> tuple[_Operator, _Operator, _Operator]:
    """The operator, its reflection, and its form in place."""
    forward = _operator(ufunc)

    def in_place(self: Array, other: Any, /) -> Array:
        result = forward(self, other)
        return result if self._is_scalar else self._receive(result)

    return forward, _operator(ufunc, is_reflected=True), in_place


def _unary(ufunc: np.ufunc) -> Callable[[Array], Array]:
    def method(self: Array, /) -> Array:
        result: Array = IMPLEMENTATIONS[ufunc](self)
        return _Number(result._value) if is_weak(self) else result

    return method


def _method(function: Any) -> Callable[..., Array]:
    def method(self: Array, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__array_function__(function, (), (self, *arguments), keywords)

    method.__doc__ = f"`np.{function.__name__}` of this array."
    return method


class Array(HoldsOutput):
    """An `Output` that behaves as a NumPy array does. Make one with `asarray`.

    An array of constants is eager: it has its value at once. Any other has a value only when its
    model runs.

    >>> import tensorwright.array_api as xp
    >>> x = xp.asarray(tw.placeholder(tw.Int32, ["n", 3]))
    >>> (x / np.max(x, axis=1, keepdims=True)).T
    <Array float64[3, n]>
    """

    def __init__(self, _value: Value) -> None:
        if not isinstance(_value, Output | np.ndarray):
            raise DTypeError("Make an array with tensorwright.array_api.asarray.")
        self._held: Value | None = settled(_value) if isinstance(_value, Output) else _value
        self._memory: _Memory | None = None
        self._views: tuple[View, ...] = ()
        self._indexed: tuple[int, object] | None = None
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
    def shape(self) -> tuple[Any, ...]:
        """The sizes. An open one is a lazy integer, which serves in arithmetic and in shapes."""
        if not isinstance(value := self._value, Output):
            return tuple(value.shape)
        dims = enumerate(dims_of(value))
        return tuple(
            dim if isinstance(dim, int) else _Number(length(value, at)) for at, dim in dims
        )

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(dims_of(value)) if isinstance(value := self._value, Output) else value.ndim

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

    def flatten(self) -> Array:
        """A copy with one axis."""
        return self.ravel().copy()

    def fill(self, value: object) -> None:
        """Set every element."""
        self[...] = value

    def sort(self, axis: int = -1) -> None:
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
    astype, copy, dot, take = map(_method, (np.astype, np.copy, np.dot, np.take))
    ravel, squeeze, swapaxes, repeat = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.repeat))
    argsort, searchsorted, diagonal = map(_method, (np.argsort, np.searchsorted, np.diagonal))
    nonzero: Callable[..., Any] = _method(np.nonzero)
    conj = _unary(np.conjugate)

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

    def __getitem__(self, key: Any, /) -> Array:
        items = _key(key)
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
        items, new = _key(key), converted(value, self.dtype)
        if len(items) == 1 and _is_truth(items[0]):
            self._become(assigned(self.output[None], (items[0][None],), new)[0])
        else:
            self._become(assigned(self.output, items, new))

    def _view(self, step: View) -> Array:
        view = Array(step.move(self.output))
        if self._memory is None:
            self._memory = _Memory(self._value)
            self._memory.arrays[id(self)] = self
        view._memory, view._views, view._is_scalar = self._memory, (*self._views, step), False
        self._memory.arrays[id(view)] = view
        return view

    def _become(self, value: Output[Any]) -> None:
        """Take a new value of the same shape, which every view of the same memory then shows."""
        memory = self._memory
        if refusal := next((view.refusal for view in self._views if view.refusal), ""):
            raise InputError(f"Cannot assign to {refusal}. Call copy() on it first.")
        if isinstance(old := self._value, Output) and value._spec.value is None:
            value = _with_dims(value, old)
        if memory is None or len(memory.arrays) == 1:
            self._held, self._memory, self._views = settled(value), None, ()
            return
        if not all(view.is_certain for view in self._views):
            raise InputError(
                f"Cannot assign to a reshaped array while its source exists. {_MAY_COPY}"
            )
        base = output_of(memory.base)
        memory.base = settled(_with_dims(written_through(base, self._views, value), base))
        for array in memory.arrays.values():
            array._held = None

    def _receive(self, result: Array) -> Array:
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
        return int(self._data("Convert it with x.astype(int)."))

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
        if function not in IMPLEMENTATIONS:
            raise DTypeError(
                f"{_name_of(function)} has no form in a graph. Write it with other functions; the "
                "manual's page on NumPy code lists them."
            )
        ours, keywords = IMPLEMENTATIONS[function], dict(keywords)
        out = keywords.pop("out", None)
        [out] = out if isinstance(out, tuple) else [out]
        if not (out is None or isinstance(out, Array)):
            raise DTypeError(
                f"A NumPy array cannot take {_name_of(function)}'s result. {_NOT_NUMPY}"
            )
        mask = (
            keywords.pop("where", True)
            if out is not None and isinstance(function, np.ufunc)
            else True
        )
        try:
            _signature(ours).bind(*arguments, **keywords)
        except TypeError as error:
            raise DTypeError(
                f"In a graph, {_name_of(function)} cannot be called so: {error}."
            ) from None
        result = ours(*arguments, **keywords)
        if out is None:
            return result
        return out._receive(
            result if mask is True else IMPLEMENTATIONS[np.where](mask, result, out)
        )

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

    def __eq__(self, other: object, /) -> Any:
        return other is None or _operator(np.equal)(self, other)

    def __ne__(self, other: object, /) -> Any:
        return other is not None and _operator(np.not_equal)(self, other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        sizes = self.output._spec.sizes if self.dtype.kind == "i" else None
        return f"<open size {sizes[0]}>" if sizes and sizes[0] else "<open size>"


_MAY_COPY = "NumPy would give a view or a copy, by the layout in memory. Say which with copy()."
_NOT_NUMPY = (
    "NumPy cannot hold it, so make the other side an array too, with tensorwright.array_api: "
    "xp.asarray(table)[x] for table[x], xp.asarray for np.array, and xp.zeros for np.zeros."
)
_signature = functools.cache(inspect.signature)


def _name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    prefix = owner.__name__ if isinstance(owner, np.ufunc) else getattr(function, "__module__", "")
    return f"{prefix}.{function.__name__}".lstrip(".")


def _with_dims(value: Output[Any], like: Output[Any]) -> Output[Any]:
    """Assignment keeps a shape, though the ops that make it may lose the names of its sizes."""
    if value._spec.value is None and value._spec.dims != like._spec.dims:
        value = value[...]
        value._spec = value._spec._replace(dims=like._spec.dims)
    return value


def is_weak(x: object) -> bool:
    """Whether `x` is a Python number, or stands for one."""
    return type(x) in (bool, int, float, complex, _Number)


def array_of(x: Any) -> Array:
    """`x` if it is an array, or else an array of it."""
    if isinstance(x, Array):
        return x
    if isinstance(x, Output):
        return Array(x)
    if not holds_lazy(x):
        return Array(data_of(x))
    parts = [array_of(part) for part in x]
    dtype = np.result_type(*(part.dtype for part in parts))
    return Array(stack([converted(part, dtype) for part in parts]))


def holds_lazy(x: object) -> bool:
    """Whether `x`, or anything in its nested lists, has no value yet."""
    if isinstance(x, list | tuple):
        return any(map(holds_lazy, x))
    return isinstance(x._value if isinstance(x, Array) else x, Output)


def converted(x: Any, dtype: Any) -> Output[Any]:
    """Anything that `asarray` takes, as an output of `dtype`."""
    if type(x) in (bool, int, float, complex):
        with np.errstate(over="ignore"):
            return output_of(data_of(x, dtype))
    source, target = array_of(x).output, strict_type(dtype)
    narrows = source.dtype.is_integer and target.is_integer and target is not source.dtype
    if narrows and isinstance(x, _Number):
        differs = source.cast(target).cast(source.dtype) != source
        source = checked(source, differs, f"a size does not fit {target}")
    cast: Output[Any] = source.cast(target)
    return cast


def plain(size: Any) -> Any:
    """An index, a size or a list of them, as the strict functions take it."""
    if isinstance(size, list | tuple):
        return [plain(item) for item in size]
    if isinstance(size, Array | np.ndarray | np.generic):
        array = array_of(size)
        if array.dtype.kind in "iu":
            is_eager = isinstance(array._value, np.ndarray)
            return array.tolist() if is_eager else converted(array, np.int64)
    return size


def _key(key: Any) -> tuple[Any, ...]:
    def item(part: Any) -> Any:
        if isinstance(part, slice):
            return slice(plain(part.start), plain(part.stop), plain(part.step))
        if part is None or part is ... or type(part) is int:
            return part
        is_empty = isinstance(part, list | tuple) and not part
        return converted(part, np.int64) if is_empty else array_of(part).output

    return tuple(map(item, key if isinstance(key, tuple) else [key]))


def _is_truth(item: object) -> bool:
    return isinstance(item, Output) and item.dtype is Boolean and item.rank == 0
