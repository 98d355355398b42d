"""Carrying ONNX's map types through onnx-ir, which has none, as opaque types."""

import onnx

MAP_DOMAIN = "tensorwright.map"


def _innermost(declared: onnx.TypeProto) -> onnx.TypeProto:
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return declared


def hide_maps(declared: onnx.TypeProto) -> None:
    """Replace a map type with an opaque type that spells it."""
    inner = _innermost(declared)
    if inner.HasField("map_type"):
        spelling = inner.map_type.SerializeToString().hex()
        inner.opaque_type.domain = MAP_DOMAIN
        inner.opaque_type.name = spelling


def reveal_maps(declared: onnx.TypeProto) -> None:
    """Undo `hide_maps`."""
    inner = _innermost(declared)
    if inner.opaque_type.domain == MAP_DOMAIN:
        inner.map_type.ParseFromString(bytes.fromhex(inner.opaque_type.name))
