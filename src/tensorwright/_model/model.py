"""`Model`: an immutable ONNX model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tensorwright._model.boundary import METADATA_KEY
from tensorwright._tensor import Signature

if TYPE_CHECKING:
    import onnx_ir as ir


class Model:
    """An immutable ONNX model. Make one with `tw.load` or `tw.trace`."""

    def __init__(self, _ir: ir.Model, _origins: Mapping[str, str] | None = None) -> None:
        from tensorwright._model.describe import signature_of

        self._ir = _ir
        # The user's source line for each traced node. Errors quote it, and files never hold it.
        self._origins = _origins or {}
        self._signature = signature_of(_ir)

    @property
    def signature(self) -> Signature:
        """The names, types and shapes of the inputs and outputs."""
        return self._signature

    @property
    def metadata(self) -> Mapping[str, str]:
        """The text that the model's author stored in it."""
        stored = self._ir.metadata_props
        return MappingProxyType({key: stored[key] for key in stored if key != METADATA_KEY})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write standard ONNX, atomically. Over 2 GB, the weights go in a data file beside it."""
        from tensorwright._model.writing import save

        save(self._ir, Path(path))

    def to_bytes(self) -> bytes:
        """The model as one ONNX message. Raises `ModelError` over 2 GB, protobuf's limit."""
        from tensorwright._model.writing import to_bytes

        return to_bytes(self._ir)

    def __reduce__(self) -> tuple[Any, ...]:
        import importlib

        return importlib.import_module(__package__).load, (self.to_bytes(),)

    def __repr__(self) -> str:
        return repr(self._signature).replace("<Signature", "<Model", 1)
