"""After a call has failed, finding whether a trained model refused one of its inputs.

ONNX has no way to raise. So where a library refuses an unknown category or a missing number, its
model gathers at an index out of range, and that node notes what the input must be.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import Error, OutOfRangeError
from tensorwright._onnx.ensembles import REFUSAL
from tensorwright._onnx.nodes import constant, is_constant
from tensorwright._onnx.row_operators import meaning_of
from tensorwright._tensor.incoming import Array, decode_strings


def refused_input(graph: ir.Graph, arrays: Mapping[str, Array]) -> OutOfRangeError | None:
    for node in graph:
        if expected := node.metadata_props.get(REFUSAL):
            given: dict[str, Array] = {}
            # An index that other operators help to make is left to the general explanation.
            with (
                contextlib.suppress(Error, LookupError, TypeError, ValueError),
                np.errstate(all="ignore"),
            ):
                table, indices = (_value(x, arrays, given) for x in node.inputs)
                row = np.nonzero(indices >= len(table))[0][0]
                [(name, array)] = given.items()
                [cell] = array[row : row + 1].tolist()
                got = "a missing value" if cell == "" or cell != cell else f"{cell!r:.80}"
                return OutOfRangeError(
                    f"Input {name!r} {OutOfRangeError.MARK}: expected {expected}; got {got}."
                )
    return None


def _value(value: ir.Value | None, arrays: Mapping[str, Array], given: dict[str, Array]) -> Array:
    """Compute a value, and add the inputs that it reads to `given`."""
    if value is None or is_constant(value):
        return np.asarray(constant(value))
    if (node := value.producer()) is None:
        array = arrays[name := value.name or ""]
        return given.setdefault(name, decode_strings(array) if array.dtype.hasobject else array)
    return np.asarray(meaning_of(node)(*(_value(x, arrays, given) for x in node.inputs)))
