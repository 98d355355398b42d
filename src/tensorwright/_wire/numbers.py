"""Numeric elements to and from the bytes of the field that holds them."""

from functools import cache

import numpy as np

from tensorwright._base.errors import DecodeError
from tensorwright._wire import bits, framing, varints
from tensorwright._wire.format import Array, Encoding, Format, ValueField
from tensorwright.dtypes import Boolean, DataType


class NumberCodec:
    """How one type's elements lie in one field of one format.

    A field holds units: elements, or bytes where several elements share one.
    """

    def __init__(self, format: Format, dtype: type[DataType], field: ValueField) -> None:
        self.dtype = dtype
        self.field = field
        self.is_raw = field == format.raw_field
        self.element = dtype.numpy
        self.shared_bits = format.packed_bits(dtype, self.is_raw)
        width = dtype._bits or 0
        self._mask = (1 << width) - 1 if width < 8 else 0
        # Whether the field's content is the array's own memory.
        self.is_plain = not (field.varint or self._mask or dtype is Boolean)
        # Typed fields hold an integer's value, and the bit pattern of anything else.
        signed = dtype._kind == "int" and "uint" not in dtype.name and not self.shared_bits
        self._unit = np.dtype(f"{'i' if signed else 'u'}{min(self.element.itemsize, 8)}")
        unit_bits = 8 if self.shared_bits else width
        if dtype is Boolean:
            unit_bits = 1
        self._lowest = -(1 << unit_bits - 1) if signed else 0
        self._highest = self._lowest + (1 << unit_bits) - 1

    def encode(self, array: Array) -> Array:
        """A contiguous array whose bytes are the field's content."""
        units = array.ravel().view(self._unit)
        if self._mask:
            units = units & self._mask
        if self.shared_bits:
            units = bits.pack(units, self.shared_bits)
        elif self._mask and self._lowest and self.field.varint:
            units = (units ^ -self._lowest) + self._lowest  # Extends the sign.
        return varints.encode(units) if self.field.varint else units

    def opening(self, size: int) -> bytes:
        """What precedes `size` bytes of content."""
        return self.field.tag + framing.varint(size)

    def count(self, content: framing.Bytes) -> int:
        """How many units a field's content holds."""
        if self.field.varint:
            return varints.count(np.frombuffer(content, np.uint8))
        count, rest = divmod(len(content), self.element.itemsize)
        if rest:
            raise DecodeError(
                f"{self.field.name} ends in the middle of a value: it has {len(content):,} bytes, "
                f"and one {self.dtype} takes {self.element.itemsize}."
            )
        return count

    def decode(self, content: framing.Bytes, count: int, size: int) -> Array:
        """The elements in `count` units; `size` says how many, where they share bytes."""
        if self.is_plain:
            return np.frombuffer(content, self.element)
        units: Array = np.frombuffer(content, np.uint8)
        if self.field.varint:
            units = self._narrow(varints.decode(units, count), self.field.varint)
        elif self.dtype is Boolean:
            return units.astype(bool)
        if self.shared_bits:
            units = bits.unpack(units, self.shared_bits, size)
        elif self._mask:
            if self.dtype._kind == "float":
                self._check_range(units)
            units = units & self._mask
        return units.view(self.element)

    def _narrow(self, values: Array, declared: str) -> Array:
        """Cut varints to their field's type as protobuf does; then they must fit a unit."""
        if declared == "bool":
            values = values != 0
        elif values.itemsize == 8:
            values = values.view(declared) if declared.endswith("64") else values.astype(declared)
        if self._highest - self._lowest + 1 < 1 << 8 * values.itemsize or self._highest < 0x80:
            self._check_range(values)
        return values.astype(self._unit, copy=False)

    def _check_range(self, values: Array) -> None:
        for value in (int(values.min()), int(values.max())) if values.size else ():
            if not self._lowest <= value <= self._highest:
                raise DecodeError(
                    f"{self.field.name} holds {value}, which is out of range for {self.dtype}: "
                    f"expected {self._lowest} to {self._highest}."
                )


@cache
def number_codec(format: Format, dtype: type[DataType], encoding: Encoding) -> NumberCodec:
    """The codec for one of the format's numeric types."""
    field = format.raw_field if encoding == "raw" else format.typed_fields[dtype]
    return NumberCodec(format, dtype, field)
