"""`Model`: an immutable ONNX model."""

from __future__ import annotations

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
    from tensorwright._onnx.fragment import Fragment
    from tensorwright._onnx.protos import Skeleton


class Model:
    """An immutable ONNX model. Make one with `tw.load`, `tw.trace` or `Model.from_outputs`."""

    def __init__(
        self, _content: ir.Model | Skeleton, _origins: Mapping[str, str] | None = None
    ) -> None:
        import onnx_ir as ir

        from tensorwright._onnx.protos import Skeleton
        from tensorwright._onnx.signature import signature_of

        if not isinstance(_content, ir.Model | Skeleton):
            raise InputError("Make a model with tw.load(source), tw.trace or Model.from_outputs.")
        self._content = _content
        # The user's source line for each traced node. Errors quote it, and files never hold it.
        self._origins = _origins or {}
        self._signature = signature_of(_content)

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

        return cls(*export(inputs, outputs, metadata or {}, opset))

    def __call__(self, inputs: Inputs = ()) -> dict[str, Output[DataType]]:
        """Add the model to a graph, on outputs given by name or in a tuple by position.

        Narrow each result with `expect`. To compute values, use a `Session`.
        """
        from tensorwright._model.calling import call

        return call(self._signature, self._fragment, inputs)

    @cached_property
    def _ir(self) -> ir.Model:
        """The model in onnx-ir. An exported one that is only saved never pays for this."""
        from tensorwright._onnx.protos import Skeleton

        return self._content.to_ir() if isinstance(self._content, Skeleton) else self._content

    @cached_property
    def _fragment(self) -> Fragment:
        from tensorwright._onnx.fragment import Fragment
        from tensorwright._onnx.inlining import inlined_copy
        from tensorwright._onnx.protos import Skeleton
        from tensorwright._onnx.writing import taken_apart

        has_functions = not isinstance(self._content, Skeleton) and self._content.functions
        proto, weights = taken_apart(inlined_copy(self._ir) if has_functions else self._content)
        return Fragment(proto, weights, self._origins, proto.producer_name != marks.PRODUCER)

    @property
    def signature(self) -> Signature:
        """The names, types and shapes of the inputs and outputs."""
        return self._signature

    @property
    def metadata(self) -> Mapping[str, str]:
        """The text that the model's author stored in it."""
        from tensorwright._onnx.signature import metadata_of

        stored = metadata_of(self._content)
        return MappingProxyType({key: stored[key] for key in stored if key != METADATA_KEY})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write standard ONNX, atomically. Over 2 GB, the weights go in a data file beside it."""
        from tensorwright._onnx.writing import save

        save(self._content, Path(path))

    def to_bytes(self) -> bytes:
        """The model as one ONNX message. Raises `ModelError` over 2 GB, protobuf's limit."""
        from tensorwright._onnx.writing import to_bytes

        return to_bytes(self._content)

    def __repr__(self) -> str:
        return repr(self._signature).replace("<Signature", "<Model", 1)

    def _repr_html_(self) -> str:
        return signature_table(self._signature)
