"""Inlining a model's local functions. ONNX's own inliner drops their default attributes."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from tensorwright._base.errors import ModelError, root_cause


def inlined_copy(model: ir.Model) -> ir.Model:
    """A copy that shares the tensors, and has no functions."""
    try:
        copy = model.clone()
        for function in copy.functions.values():
            # The standard has a function's operators mean the same in its opsets as in the model's.
            for domain, version in function.opset_imports.items():
                function.opset_imports[domain] = copy.opset_imports.setdefault(domain, version)
        if copy.functions:
            InlinePass()(copy)
            copy.functions.clear()
    except (RuntimeError, ValueError, ir.passes.PassError) as error:
        raise ModelError(f"The model's graph is not valid: {root_cause(error)!s:.300}") from error
    return copy
