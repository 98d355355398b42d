"""`Tensor`: immutable, typed data."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Generic, Self, TypeVar, cast, overload

import numpy as np

from tensorwright._base.errors import DTypeError, InputError, ShapeError
from tensorwright._base.json_text import parse_json
from tensorwright._base.shape import Shape
from tensorwright._tensor.field import Field
from tensorwright._tensor.incoming import (
    Array,
    convert,
    convert_array,
    decode_strings,
    object_array,
)
from tensorwright._tensor.json_reader import JsonReader
from tensorwright._tensor.json_writer import write_json
from tensorwright._wire import (
    DecodeLimits,
    Decoder,
    Encoding,
    FormatName,
    Record,
    encode,
    encode_into,
    format_named,
    format_of,
)
from tensorwright.dtypes import DataType, Map, Resource, String, Variant
from tensorwright.dtypes._lookup import dtype as find_dtype
from tensorwright.dtypes._lookup import from_numpy

T_co = TypeVar("T_co", bound=DataType, covariant=True)
U = TypeVar("U", bound=DataType)

_PLAIN_CODES = "bBhHiIlLqQefd"
"""NumPy's codes for the arrays that need no conversion."""

TYPED_CLASSES: dict[type[DataType], type[Tensor[Any]]] = {}


class Tensor(Generic[T_co]):
    """Immutable data of one type and shape. Make one with `tw.tensor` or a typed class.

    A typed class takes `(shape, data)`. One `-1` in the shape is resolved, and `None` makes flat
    data a vector. The data is copied unless `copy=False`.
    """

    __slots__ = ("_array",)
    _array: Array
    _dtype: ClassVar[type[Any]]
    __array_priority__ = 1000  # NumPy then leaves `array == tensor` to `__eq__`, which refuses it.

    def __init_subclass__(cls, dtype: type[DataType] | None = None) -> None:
        super().__init_subclass__()
        if dtype is not None:
            cls._dtype = dtype
            TYPED_CLASSES[dtype] = cls

    def __init__(self, shape: Iterable[int] | None, data: object, *, copy: bool = True) -> None:
        if type(self) is Tensor:
            raise DTypeError("Tensor has no data type; call tw.tensor(data) or a typed class.")
        array = tensor(data, self._dtype, shape, copy=copy)._array
        vector = shape is None and array.ndim == 0 and self._dtype not in (Resource, Variant)
        self._array = array.reshape(1) if vector else array

    @classmethod
    def create(cls, data: object, shape: Iterable[int] | None = None) -> Self:
        """Make a tensor of this class's type."""
        return cls(shape, data)

    @classmethod
    def empty(cls) -> Self:
        """Make a vector of this class's type with no elements."""
        return cls((0,), [])

    @property
    def factory(self) -> type[Self]:
        """The typed class, which makes more tensors of this type."""
        return type(self)

    @property
    def dtype(self) -> type[T_co]:
        """The type of the elements."""
        return self._dtype

    @property
    def shape(self) -> Shape[int]:
        """The size of each axis."""
        return Shape(self._array.shape)

    @property
    def data(self) -> Array:
        """The elements as a flat, read-only array in row-major order. Strings are `bytes`."""
        return _read_only(self._array.reshape(-1))

    def numpy(self, *, copy: bool = False) -> Array:
        """A read-only view of the data, or a writable copy. Strings are `str`, if they are text."""
        if self._dtype is String:
            texts = decode_strings(self._array)
            return texts if copy else _read_only(texts)
        return self._array.copy() if copy else _read_only(self._array)

    def item(self) -> Any:
        """The only element, as a Python value."""
        if self._array.size != 1:
            raise ShapeError(f"Expected a tensor of one element, got shape {self.shape}.")
        return wrap(self._dtype, self._array.reshape(())).tolist()

    def tolist(self) -> Any:
        """The elements as nested lists of Python values."""
        if self._dtype is Map:
            maps = object_array([dict(fields) for fields in self._array.ravel()])
            return maps.reshape(self._array.shape).tolist()
        if self._dtype is Variant:
            return _snapshot(self._array.item(), copy=False)
        return self.numpy().tolist()

    def expect(self, dtype: type[U]) -> Tensor[U]:
        """This tensor, typed as `dtype`. Raises `DTypeError` if it has another type."""
        if not (isinstance(dtype, type) and issubclass(self._dtype, dtype)):
            raise DTypeError(f"Expected a tensor of {dtype}, got one of {self._dtype}.")
        return self  # type: ignore[return-value]

    def to_bytes(
        self, format: FormatName = "tensorflow", *, encoding: Encoding | None = None
    ) -> bytes:
        """Serialize as a protobuf message, by default in the encoding that its readers expect.

        >>> Tensor.from_bytes(tensor([1, 2]).to_bytes("onnx"), "onnx")
        Int64Tensor([2], [1, 2])
        """
        return encode(to_record(self), format_named(format), encoding)

    @classmethod
    def from_bytes(
        cls,
        data: bytes | bytearray | memoryview,
        format: FormatName = "tensorflow",
        *,
        limits: DecodeLimits | None = None,
    ) -> Self:
        """Decode a serialized message. A typed class refuses a message of another type."""
        return cls._decoded(Decoder(format_named(format), limits).from_bytes(data))

    def to_proto(
        self,
        format: FormatName | None = None,
        into: Any = None,
        *,
        encoding: Encoding | None = None,
    ) -> Any:
        """Make a protobuf message, TensorFlow's by default, or fill and return `into`.

        `into` may be another library's message, such as `request.inputs["x"]`.
        """
        if into is None:
            into = format_named("tensorflow" if format is None else format).message_class()
        found = format_of(into)
        if format is not None and format_named(format) is not found:
            raise InputError(f"The message to fill is in the {found.name} format, not {format}.")
        encode_into(into, to_record(self), found, encoding)
        return into

    @classmethod
    def from_proto(cls, message: object, *, limits: DecodeLimits | None = None) -> Self:
        """Decode any library's tensor message. A typed class refuses one of another type."""
        return cls._decoded(Decoder(format_of(message), limits).from_message(message))

    def to_json(self) -> str:
        """Write the elements as JSON, nested as the shape says.

        >>> tensor([[0.1, float("nan")]]).to_json()
        '[[0.1,"NaN"]]'
        """
        return write_json(to_record(self)).decode()

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        dtype: type[DataType] | Field | None = None,
        shape: Iterable[int] | None = None,
        *,
        limits: DecodeLimits | None = None,
    ) -> Self:
        """Read nested JSON arrays as `dtype`, as this class's type, or as the values imply.

        A `Field` in place of `dtype` also gives the types of a map's nested tensors.
        """
        if dtype is None:
            dtype = getattr(cls, "_dtype", None)
        elif not isinstance(dtype, Field):
            dtype = find_dtype(dtype)
        dtype, array = JsonReader(limits).read(parse_json(text), dtype)
        return cls._decoded((dtype, array if shape is None else _reshape(array, _sizes(shape))))

    @classmethod
    def _decoded(cls, record: Record) -> Self:
        if cls is not Tensor and record[0] is not cls._dtype:
            raise DTypeError(
                f"Expected a tensor of {cls._dtype}, got one of {record[0]}. "
                "Call this method on tw.Tensor to accept any type."
            )
        return cast("Self", from_record(record))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if self._array.dtype.type.__module__ != "numpy" or self._array.dtype.hasobject:
            raise DTypeError(f"DLPack carries only NumPy's own number types, not {self._dtype}.")
        # Consumers of the protocol's first version cannot be told that memory is read-only.
        knows_read_only = (options.get("max_version") or (0,))[0] >= 1
        # A decoded tensor may be an unaligned view of its message, which consumers do not expect.
        shareable = knows_read_only and self._array.flags.aligned
        copy = not shareable and options.get("copy") is not False
        return self.numpy(copy=copy).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Tensor):
            return self._dtype is other._dtype and _equal(self._array, other._array)
        holds_data = (int, float, complex, str, bytes, list, tuple, Mapping, range)
        if isinstance(other, holds_data) or hasattr(other, "__array__"):
            raise DTypeError(
                f"A Tensor compares only with another Tensor, not with a {type(other).__name__}. "
                "Compare tensor.numpy() instead."
            )
        return NotImplemented

    def __hash__(self) -> int:
        return hash((self._dtype, self._array.shape))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._scalar(int))

    def __float__(self) -> float:
        return float(self._scalar(float))

    def _scalar(self, to: type) -> Any:
        if self._array.ndim:
            raise ShapeError(f"Only a scalar converts to {to.__name__}; got shape {self.shape}.")
        if self._dtype._kind in ("complex", "object"):
            raise DTypeError(f"A tensor of {self._dtype} does not convert to {to.__name__}.")
        return self.item()

    def __reduce__(self) -> tuple[Any, ...]:
        data = self.tolist() if self._dtype._kind == "object" else self._array
        return type(self), (self._array.shape, data)

    def __repr__(self) -> str:
        start = f"{type(self).__name__}({list(self._array.shape)}, "
        if self._dtype._kind == "object":
            return f"{start}{self.tolist()!r})"
        return f"{start}{np.array2string(self._array, separator=', ', prefix=start)})"


def wrap(dtype: type[U], array: Array) -> Tensor[U]:
    """Make a tensor of an array that already has the type's layout, with no check or copy."""
    result = object.__new__(TYPED_CLASSES[dtype])
    result._array = array
    return result


def to_record(source: Tensor[Any]) -> Record:
    """The plain form that the codecs write."""
    if source._dtype is not Map:
        return source._dtype, source._array
    maps = [{name: to_record(value) for name, value in m.items()} for m in source._array.ravel()]
    return Map, object_array(maps).reshape(source._array.shape)


def from_record(record: Record) -> Tensor[Any]:
    """The tensor for what a codec read."""
    dtype, array = record
    if dtype is Map:
        maps = ({name: from_record(value) for name, value in m.items()} for m in array.ravel())
        array = object_array(list(map(MappingProxyType, maps))).reshape(array.shape)
    return wrap(dtype, array)


@overload
def tensor(
    data: object, dtype: type[U], shape: Iterable[int] | None = None, *, copy: bool = True
) -> Tensor[U]: ...
@overload
def tensor(
    data: object, dtype: None = None, shape: Iterable[int] | None = None, *, copy: bool = True
) -> Tensor[Any]: ...
def tensor(
    data: object,
    dtype: type[DataType] | None = None,
    shape: Iterable[int] | None = None,
    *,
    copy: bool = True,
) -> Tensor[Any]:
    """Make a tensor from a scalar, nested lists or an array.

    An array, also in a list, keeps its type or converts without loss. Scalars, NumPy's too, count
    by value: an integer must fit exactly, and a float is rounded. Without `dtype` they are `Int64`
    and `Float32`. One `-1` in `shape` is resolved.
    With `copy=False` the tensor may share the array's memory, which must then stay unchanged.

    >>> tensor([1, 2, 3, 4], shape=[-1, 2]).tolist()
    [[1, 2], [3, 4]]
    """
    if type(data) is np.ndarray and shape is None and data.dtype.char in _PLAIN_CODES:
        own = from_numpy(data.dtype)
        if (dtype is None or dtype is own) and data.dtype.isnative:
            return wrap(own, data.copy() if copy else data)
    dtype = None if dtype is None else find_dtype(dtype)
    dims = None if shape is None else _sizes(shape)
    if isinstance(data, Tensor) and dtype not in (Resource, Variant):
        dtype = dtype or data._dtype
        array = convert_array(data._array, data._dtype, dtype)
    elif dtype is not None and dtype in (Resource, Variant):
        array = _hold(data, dtype, dims, copy=copy)
    elif dtype is Map or (dtype is None and _holds_mappings(data)):
        dtype, array = Map, _maps(data, copy=copy)
    else:
        dtype, array = convert(data, dtype)
        borrowed = hasattr(data, "__array__") and np.may_share_memory(array, np.asarray(data))
        if copy and borrowed:
            array = array.copy()
    return wrap(dtype, array if dims is None else _reshape(array, dims))


def _sizes(shape: Iterable[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape))
    except TypeError as error:
        raise ShapeError(f"A tensor's shape is a list of integers; got {shape!r}.") from error


def _reshape(array: Array, dims: tuple[int, ...]) -> Array:
    if dims.count(-1) > 1 or min(dims, default=0) < -1:
        raise ShapeError(f"A shape may have one -1 and no other negative size; got {list(dims)}.")
    try:
        return array.reshape(dims)
    except (ValueError, OverflowError) as error:
        raise ShapeError(f"{array.size} values do not make shape {list(dims)}.") from error


def _hold(data: object, dtype: type[DataType], dims: tuple[int, ...] | None, copy: bool) -> Array:
    """The array of a `Resource` or `Variant`, which holds `data` itself as its one element."""
    if isinstance(data, Tensor) and data._dtype is dtype:
        return data._array
    if dims and math.prod(dims) == 0 and isinstance(data, list) and not data:
        return object_array([])
    if dims:
        raise ShapeError(f"A tensor of {dtype} is a scalar; got shape {list(dims)}.")
    return object_array([_snapshot(data, copy=copy) if dtype is Variant else data]).reshape(())


def _snapshot(value: Any, *, copy: bool) -> Any:
    """A variant's content in new containers, so that changing one leaves the tensor alone."""
    if isinstance(value, list | tuple):
        return [_snapshot(element, copy=copy) for element in value]
    if isinstance(value, Mapping):
        return {key: _snapshot(element, copy=copy) for key, element in value.items()}
    if isinstance(value, np.ndarray):
        return _read_only(value.copy() if copy else value)
    return value


def _holds_mappings(data: object) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, Mapping)


def _maps(data: object, *, copy: bool) -> Array:
    nested = (
        object_array([data]).reshape(()) if isinstance(data, Mapping) else np.array(data, object)
    )

    def frozen(element: object) -> Iterator[tuple[str, Tensor[Any]]]:
        if not isinstance(element, Mapping):
            raise DTypeError(f"Expected mappings of names to tensors, got {element!r:.60}.")
        for name, value in element.items():
            if not isinstance(name, str):
                raise InputError(f"A map's keys are strings; got {name!r}.")
            yield name, tensor(value, copy=copy)

    elements = [MappingProxyType(dict(frozen(element))) for element in nested.ravel()]
    return object_array(elements).reshape(nested.shape)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _equal(left: Any, right: Any) -> bool:
    """Equality by value, under which NaN equals NaN, so that a tensor equals its copy."""
    if left is right:
        return True
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        if left.shape != right.shape or left.dtype != right.dtype:
            return False
        if left.dtype.hasobject:
            return all(map(_equal, left.ravel(), right.ravel()))
        with np.errstate(invalid="ignore"):  # Signalling NaNs would warn.
            return bool(((left == right) | ((left != left) & (right != right))).all())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_equal, left, right))
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return left.keys() == right.keys() and all(_equal(left[key], right[key]) for key in left)
    return type(left) is type(right) and bool(left == right)
