"""`DataType`, the base of every data type and family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal, NoReturn, TypeVar

import numpy as np

from tensorwright._base.errors import DTypeError
from tensorwright.dtypes._scalars import cast_scalar

R = TypeVar("R")
Kind = Literal["bool", "int", "float", "complex", "string", "object"]


class _NoSuchMember(DTypeError, AttributeError):
    """A type has no `max`, say. Being an `AttributeError` lets `hasattr` and `inspect` work."""

    def __reduce__(self) -> tuple[Any, ...]:
        return DTypeError, self.args  # Pickles name only public classes.


class _member(Generic[R]):
    """A class attribute computed on first use, which keeps ml_dtypes out of start-up."""

    def __init__(self, compute: Callable[[Any], R]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: None, owner: type[DataType]) -> R:
        if "name" not in vars(owner):
            raise AttributeError(f"{owner} is a family; only a data type has this member.")
        value = self._compute(owner)
        setattr(owner, self._compute.__name__, value)
        return value


class _DataTypeClass(type):
    def __str__(cls) -> str:
        return str(vars(cls).get("name", cls.__name__))

    def __repr__(cls) -> str:
        return cls.__name__


class DataType(metaclass=_DataTypeClass):
    """A data type is a class: both a type parameter and a run-time value."""

    name: ClassVar[str]
    """The name as NumPy or ml_dtypes spells it; also the type's `str`."""
    proto_type: ClassVar[int | None] = None
    """TensorFlow's number for the type, or `None` if it has none."""
    onnx_type: ClassVar[int | None] = None
    """ONNX's number for the type, or `None` if it has none."""

    is_boolean: ClassVar[bool] = False
    is_complex: ClassVar[bool] = False
    is_floating_point: ClassVar[bool] = False
    is_integer: ClassVar[bool] = False
    is_numeric: ClassVar[bool] = False
    is_quantized: ClassVar[bool] = False
    is_unsigned: ClassVar[bool] = False

    # How elements are held. Unlike the predicates, these also describe quantized and storage types.
    _kind: ClassVar[Kind]
    _bits: ClassVar[int | None] = None

    def __init__(self) -> None:
        cls = type(self)
        if "name" not in vars(cls):
            raise DTypeError(f"{cls!r} is a family of data types, not a constructor.")
        cast = "" if cls._kind == "object" else f"{cls!r}.cast(value) or "
        raise DTypeError(
            f"{cls!r} is a data type, not a constructor. Write {cast}tw.tensor(data, {cls!r})."
        )

    @_member
    def byte_size(cls: Any) -> int | None:
        """Bytes that one element takes in memory, or `None` where that is not fixed."""
        return None if cls._bits is None else max(cls._bits // 8, 1)

    @_member
    def numpy(cls: Any) -> np.dtype[Any]:
        """The NumPy dtype of the type's arrays."""
        if cls._bits is None:
            return np.dtype(object)
        name: str = cls.name.removeprefix("q")
        if hasattr(np, name):
            return np.dtype(name)
        import ml_dtypes

        extended: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return extended

    @_member
    def scalar_type(cls: Any) -> type[Any]:
        """The class of one element."""
        scalar: type[Any] = cls.numpy.type
        return scalar

    @_member
    def real(cls: Any) -> type[DataType]:
        """The type of a complex number's parts; any other type is its own."""
        same: type[DataType] = cls
        return same

    @_member
    def zero(cls: Any) -> Any:
        """Zero, as an element."""
        return cls._exactly(0, "zero")

    @_member
    def one(cls: Any) -> Any:
        """One, as an element."""
        return cls._exactly(1, "one")

    @_member
    def min(cls: Any) -> Any:
        """The lowest finite value. Types without an order raise `DTypeError`."""
        return cls.scalar_type(cls._limits("min").min)

    @_member
    def max(cls: Any) -> Any:
        """The highest finite value. Types without an order raise `DTypeError`."""
        return cls.scalar_type(cls._limits("max").max)

    @classmethod
    def cast(cls, value: object) -> Any:
        """Convert one value, narrowing as `Output.cast` does: integers wrap, floats truncate."""
        return cast_scalar(value, cls._kind, cls.numpy, cls.name)

    @classmethod
    def _exactly(cls, number: int, member: str) -> Any:
        if cls._bits is None or cls.scalar_type(number) != number:
            cls._lacks(member)
        return cls.scalar_type(number)

    @classmethod
    def _limits(cls, member: str) -> Any:
        if cls._kind not in ("int", "float"):
            cls._lacks(member)
        import ml_dtypes

        info: Any = ml_dtypes.iinfo if cls._kind == "int" else ml_dtypes.finfo
        return info(cls.numpy)

    @classmethod
    def _lacks(cls, member: str) -> NoReturn:
        raise _NoSuchMember(f"{cls} has no {member}.")
