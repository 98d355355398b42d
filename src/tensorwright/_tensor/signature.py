"""`Signature`: what a model or a function takes and returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, TypeAlias

from tensorwright._base.errors import InputError, listing, suggestion
from tensorwright._tensor.checking import check_inputs
from tensorwright._tensor.examples import example
from tensorwright._tensor.field import Field
from tensorwright._tensor.merging import merge_by_name, supply
from tensorwright._tensor.tensor import Tensor
from tensorwright._wire import DecodeLimits
from tensorwright._wire.decoder import frozen
from tensorwright._wire.model_signature import (
    FieldRecord,
    SignatureFormat,
    SignatureRecord,
    decode_signature,
    encode_signature,
    signature_class,
    signature_format,
)
from tensorwright._wire.schema import parse
from tensorwright.dtypes import String

Inputs: TypeAlias = Mapping[str, Any] | tuple[Any, ...]


class Signature:
    """Named, typed inputs and outputs.

    >>> from tensorwright import Float32
    >>> signature = Signature([Field("x", Float32, ["n", 2])], [Field("y", Float32, ["n"])])
    >>> signature.check({"x": [[1, 2.5]]})
    {'x': Float32Tensor([1, 2], [[1. , 2.5]])}
    """

    __slots__ = ("_inputs", "_name", "_outputs")

    def __init__(
        self, inputs: Iterable[Field], outputs: Iterable[Field], *, name: str = ""
    ) -> None:
        self._inputs = _by_name(inputs, "inputs")
        self._outputs = _by_name(outputs, "outputs")
        self._name = name
        for field in self._outputs.values():
            if field.count and field.count not in self._outputs:
                raise InputError(
                    f"Output {field.name!r} is counted by {field.count!r}, which is missing."
                )

    @property
    def inputs(self) -> Mapping[str, Field]:
        """The inputs by name, in order."""
        return MappingProxyType(self._inputs)

    @property
    def outputs(self) -> Mapping[str, Field]:
        """The outputs by name, in order."""
        return MappingProxyType(self._outputs)

    @property
    def name(self) -> str:
        """The signature's name, for the protocols that carry one."""
        return self._name

    def check(self, inputs: Inputs) -> dict[str, Tensor[Any]]:
        """Convert inputs, given by name or by position, and check their names, types and shapes.

        The tensors may share memory with the arrays that were passed.
        """
        return check_inputs(self._inputs, inputs)

    def example(self, sizes: Mapping[str, int] | None = None) -> dict[str, Tensor[Any]]:
        """Make valid values for the required inputs: ones, `True` and `"foo"`.

        A named dimension takes its size from `sizes`; any other open dimension is 1.
        """
        names = {
            dim
            for field in self._inputs.values()
            for dim in field.shape.dims or ()
            if isinstance(dim, str)
        }
        for name in sizes or {}:
            if name not in names:
                raise InputError(
                    f"No input has a dimension called {name!r}.{suggestion(name, names)} "
                    f"The named dimensions are {listing(sorted(names))}."
                )
        fields = list(self._inputs.values())
        required = [field for field in fields if not field.optional]
        if not required:  # A model that takes a prompt or messages needs one of them.
            required = [field for field in fields[:1] if field.dtype is String]
        return {field.name: example(field, sizes or {}) for field in required}

    def merge(self, other: Signature) -> Signature:
        """The two side by side, named `a&b`. Fields of one name must agree, and become one."""
        inputs = merge_by_name(self._inputs, other._inputs)
        outputs = merge_by_name(self._outputs, other._outputs)
        return Signature(inputs, outputs, name=f"{self._name}&{other._name}")

    def append(self, other: Signature) -> Signature:
        """A pipeline named `a>b`, in which this one's outputs must supply the other's inputs."""
        if not supply(self._outputs, other._inputs, "output"):
            raise InputError("The second signature takes no input from the first.")
        name = f"{self._name}>{other._name}"
        return Signature(self._inputs.values(), other._outputs.values(), name=name)

    def to_bytes(self, format: SignatureFormat) -> bytes:
        """Serialize as Hydrosphere's `ModelSignature`."""
        inputs, outputs = (list(map(_to_record, side)) for side in self._key()[:2])
        return encode_signature(SignatureRecord(self._name, inputs, outputs), format)

    @classmethod
    def from_bytes(
        cls,
        data: bytes | bytearray | memoryview,
        format: SignatureFormat,
        *,
        limits: DecodeLimits | None = None,
    ) -> Signature:
        """Decode a serialized `ModelSignature`."""
        return cls.from_proto(parse(signature_class(format), frozen(data)), limits=limits)

    def to_proto(self, format: SignatureFormat | None = None, into: Any = None) -> Any:
        """Make a `ModelSignature` in `format`, or fill and return `into`, from any library."""
        if into is None:
            if format is None:
                raise InputError("Name the format, 'hydrosphere2' or 'hydrosphere3', or pass into.")
            into = signature_class(format)()
        found: Any = signature_format(into).name
        if format not in (None, found):
            raise InputError(f"The message to fill is in the {found} format, not {format}.")
        into.ParseFromString(self.to_bytes(found))
        return into

    @classmethod
    def from_proto(cls, message: object, *, limits: DecodeLimits | None = None) -> Signature:
        """Decode any library's `ModelSignature`, of either version."""
        name, inputs, outputs = decode_signature(message, limits)
        return cls(map(_from_record, inputs), map(_from_record, outputs), name=name)

    def _key(self) -> tuple[Any, ...]:
        return tuple(self._inputs.values()), tuple(self._outputs.values()), self._name

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Signature) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Signature, name=self._name), self._key()[:2]

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in self._key()[:2])
        return f"<Signature {self._name}({inputs}) -> ({outputs})>"


def _to_record(field: Field) -> FieldRecord:
    nested = list(map(_to_record, field.fields))
    return FieldRecord(field.name, field.dtype, field.shape.dims, nested, field.profile)


def _from_record(record: FieldRecord) -> Field:
    nested = map(_from_record, record.fields)
    return Field(record.name, record.dtype, record.dims, fields=nested, profile=record.profile)


def _by_name(fields: Iterable[Field], side: str) -> dict[str, Field]:
    named: dict[str, Field] = {}
    for field in fields:
        if not isinstance(field, Field):
            raise InputError(f"A signature's {side} are a list of tw.Field; got {field!r}.")
        if field.name in named:
            raise InputError(f"Two {side} are called {field.name!r}.")
        named[field.name] = field
    return named
