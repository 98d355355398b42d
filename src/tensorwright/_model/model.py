"""`Model`: an immutable ONNX model."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tensorwright._base.errors import DTypeError, InputError
from tensorwright._model.notebook import signature_table
from tensorwright._onnx import marks
from tensorwright._onnx.metadata import METADATA_KEY
from tensorwright._tensor import Inputs, Signature
from tensorwright.dtypes import DataType

if TYPE_CHECKING:
    import onnx_ir as ir

    from tensorwright._graph import Output
    from tensorwright._onnx.skeleton import Skeleton


class Model:
    """An immutable ONNX model. Make one with `tw.load`, `tw.trace` or `Model.from_outputs`."""

    # A loaded model starts with `_ir`, and an exported one with `_skeleton`. Either is made from
    # the other on first use, so that an export that is only saved never builds onnx-ir's objects.
    def __init__(self, _ir: ir.Model) -> None:
        import onnx_ir as ir

        from tensorwright._onnx.protos import declaration_of
        from tensorwright._onnx.signature import signature_of

        if not isinstance(_ir, ir.Model):
            raise InputError("Make a model with tw.load(source), tw.trace or Model.from_outputs.")
        self._ir, graph = _ir, _ir.graph
        self._metadata: Mapping[str, str] = _ir.metadata_props
        self._origins: Mapping[str, str] = {}
        self._signature = signature_of(
            map(declaration_of, graph.inputs),
            map(declaration_of, dict.fromkeys(graph.outputs)),
            self._metadata,
            graph.initializers,
        )

    @classmethod
    def from_outputs(
        cls,
        outputs: Mapping[str, Output[Any]],
        *,
        metadata: Mapping[str, str] | None = None,
        opset: int | None = None,
    ) -> Model:
        """The model that computes `outputs`. Its inputs are the placeholders that they need.

        `metadata` and `opset` are as in `tw.trace`.

        >>> import tensorwright as tw
        >>> Model.from_outputs({"y": tw.placeholder(tw.Int8, ["n"], "x") > 0})
        <Model (x: int8[n]) -> (y: bool[n])>
        """
        from tensorwright._model.placeholders import placeholders_of

        if not isinstance(outputs, Mapping):
            raise DTypeError(f"Expected outputs by name, as in {{'y': y}}; got {outputs!r:.60}.")
        return cls._exported(placeholders_of(outputs.values()), outputs, metadata, opset)

    @classmethod
    def _exported(
        cls,
        inputs: Mapping[str, Output[Any]],
        outputs: Mapping[str, Output[Any]],
        metadata: Mapping[str, str] | None,
        opset: int | None,
    ) -> Model:
        from tensorwright._convert.exporting.export import export
        from tensorwright._onnx.signature import signature_of

        model = cls.__new__(cls)
        model._skeleton = export(inputs, outputs, metadata or {}, opset)
        proto, model._origins = model._skeleton.proto, model._skeleton.origins
        model._metadata = {entry.key: entry.value for entry in proto.metadata_props}
        model._signature = signature_of(proto.graph.input, proto.graph.output, model._metadata)
        return model

    def __call__(self, inputs: Inputs = ()) -> dict[str, Output[DataType]]:
        """Add the model to a graph, on outputs given by name or in a tuple by position.

        Narrow each result with `expect`. To compute values, use a `Session`.
        """
        from tensorwright._model.calling import call

        return call(self._signature, self._callable, inputs)

    @cached_property
    def _ir(self) -> ir.Model:
        return self._skeleton.to_ir()

    @cached_property
    def _skeleton(self) -> Skeleton:
        from tensorwright._onnx.skeleton import Skeleton

        return Skeleton.of(self._ir)

    @cached_property
    def _callable(self) -> Skeleton:
        """The model as an export copies it in."""
        from tensorwright._onnx.inlining import inlined_copy
        from tensorwright._onnx.skeleton import Skeleton

        skeleton = self._skeleton
        if skeleton.proto.functions:
            skeleton = Skeleton.of(inlined_copy(self._ir))
        return dataclasses.replace(
            skeleton, is_loaded=skeleton.proto.producer_name != marks.PRODUCER
        )

    @property
    def signature(self) -> Signature:
        """The names, types and shapes of the inputs and outputs."""
        return self._signature

    @property
    def metadata(self) -> Mapping[str, str]:
        """The text that the model's author stored in it."""
        stored = self._metadata
        return MappingProxyType({key: stored[key] for key in stored if key != METADATA_KEY})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write standard ONNX, atomically. Over 2 GB, the weights go in a data file beside it."""
        from tensorwright._onnx.writing import save

        save(self._skeleton, Path(path))

    def to_bytes(self) -> bytes:
        """The model as one ONNX message. Raises `ModelError` over 2 GB, protobuf's limit."""
        from tensorwright._onnx.writing import to_bytes

        return to_bytes(self._skeleton)

    def __repr__(self) -> str:
        return repr(self._signature).replace("<Signature", "<Model", 1)

    def _repr_html_(self) -> str:
        return signature_table(self._signature)
