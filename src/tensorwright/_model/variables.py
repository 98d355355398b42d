"""The forms of a model that updates variables: as users see it, as it runs, and frozen."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from tensorwright._base.errors import ModelError
from tensorwright._onnx.metadata import METADATA_KEY, VariableNote, read_notes, write_notes
from tensorwright._tensor import Signature

if TYPE_CHECKING:
    import onnx_ir as ir

Notes = Mapping[str, VariableNote]


def without_variables(whole: Signature, variables: Notes) -> Signature:
    """The signature that callers see."""
    if not variables:
        return whole
    for name, note in variables.items():
        own, after = whole.inputs.get(name), whole.outputs.get(str(note.next))
        is_paired = own and after and (own.dtype, own.shape) == (after.dtype, after.shape)
        is_whole = bool(note.rows) == bool(note.delta) and {*map(str, note.outputs)} <= {
            *whole.outputs
        }
        if not (own and own.optional and is_paired and is_whole):
            raise ModelError(
                f"The metadata calls {name!r} a variable, but the model lacks an input with a "
                "default for it, or an output of the same type and shape."
            )
    hidden = {output for note in variables.values() for output in note.outputs}
    return Signature(
        [field for name, field in whole.inputs.items() if name not in variables],
        [field for name, field in whole.outputs.items() if name not in hidden],
    )


def as_step(model: ir.Model, variables: Notes) -> ir.Model:
    """A plain model that needs every variable as an input, and returns the cheapest updates."""
    step = _without_outputs(model, {note.next for note in variables.values() if note.rows})
    for name in variables:
        if name in step.graph.initializers:
            step.graph.initializers.pop(name).const_value = None
    return step


def frozen(model: ir.Model, variables: Notes) -> ir.Model:
    """A plain model whose variables are weights."""
    fixed = _without_outputs(model, {name for note in variables.values() for name in note.outputs})
    fixed.graph.inputs[:] = [value for value in fixed.graph.inputs if value.name not in variables]
    return fixed


def _without_outputs(model: ir.Model, names: Collection[str]) -> ir.Model:
    from onnx_ir.passes.common import RemoveUnusedNodesPass

    from tensorwright._onnx.inlining import inlined_copy

    copy = inlined_copy(model)
    copy.graph.outputs[:] = [value for value in copy.graph.outputs if value.name not in names]
    RemoveUnusedNodesPass()(copy)
    if notes := read_notes({METADATA_KEY: copy.metadata_props.pop(METADATA_KEY)}):
        write_notes(copy.metadata_props, notes)
    return copy
