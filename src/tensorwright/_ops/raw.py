"""`op`: any ONNX operator, checked by ONNX's own rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorwright._base.errors import DTypeError, InputError, ShapeError, suggestion
from tensorwright._graph.output import Output, build, call_text
from tensorwright._onnx.marks import OPSET
from tensorwright._ops.arguments import as_output
from tensorwright._primitives.opaque import Call
from tensorwright._primitives.spec import Spec
from tensorwright._tensor import Field, Tensor
from tensorwright.dtypes import DataType


def op(
    op_type: str,
    /,
    *inputs: object,
    outputs: int | list[Field] = 1,
    domain: str = "",
    opset: int | None = None,
    **attributes: object,
) -> tuple[Output[DataType], ...]:
    """Apply an ONNX operator, which means just what ONNX says. Narrow its results with `expect`.

    Args:
        op_type: The operator's name.
        inputs: Outputs or host data. `None` leaves out an optional input.
        outputs: The number of results or, for an operator that ONNX does not define, their
            types and shapes.
        domain: The operator's domain.
        opset: The version of the domain that defines it. By default that is 21, or the first
            that has the operator.
        attributes: The operator's attributes. A data type stands for its ONNX number.

    >>> import tensorwright as tw
    >>> op("Softplus", tw.placeholder(tw.Float32, ["n"]))
    (<Output Softplus:0 float32[n]>,)
    """
    import onnx

    from tensorwright._onnx import type_protos
    from tensorwright._onnx.skeleton import Skeleton
    from tensorwright._primitives import declarations

    domain = "" if domain == "ai.onnx" else domain
    slots = ["" if x is None else f"input_{at}" for at, x in enumerate(inputs)]
    operands = {slot: as_output(x) for slot, x in zip(slots, inputs, strict=True) if slot}
    specs = {slot: operand._spec for slot, operand in operands.items()}
    context = call_text(op_type, list(specs.values()))
    if any(spec.dtype.is_complex or spec.dtype.is_quantized for spec in specs.values()):
        raise DTypeError(f"{context}: ONNX's operators take no complex or quantized types.")
    names = [f"output_{at}" for at in range(outputs if isinstance(outputs, int) else len(outputs))]
    version = opset or _default_version(op_type, domain)
    try:
        node = onnx.helper.make_node(op_type, slots, names, op_type, domain=domain)
        is_defined = onnx.defs.has(op_type, version, domain)
        defined: Any = (
            onnx.defs.get_schema(op_type, version, domain).attributes if is_defined else {}
        )
        for key, value in sorted(attributes.items()):
            kind = int(defined[key].type) if key in defined else None
            node.attribute.append(onnx.helper.make_attribute(key, _attribute(value, kind)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{context}: an attribute has no ONNX form: {error}") from error
    types = {slot: declarations.declare(spec) for slot, spec in specs.items()}
    if isinstance(outputs, int):
        inferred = _infer(node, version, types, specs, context)
        fields = [type_protos.field_of(name, inferred[name]) for name in names]
    else:
        fields = outputs
    known = {dim for spec in specs.values() for dim in spec.dims or ()}
    results = [declarations.spec_of(field) for field in fields]
    if isinstance(outputs, int):  # A name that ONNX made up may also stand for another size.
        results = [_only_names_in(known, spec) for spec in results]
    graph = onnx.helper.make_graph(
        [node],
        op_type,
        [onnx.helper.make_value_info(slot, declared) for slot, declared in types.items()],
        [
            onnx.helper.make_value_info(name, declarations.declare(spec))
            for name, spec in zip(names, results, strict=True)
        ],
    )
    imports = [onnx.helper.make_opsetid(domain, version)]
    fragment = Skeleton(onnx.helper.make_model(graph, opset_imports=imports), is_loaded=True)
    return build(Call(tuple(results), op_type, fragment, tuple(operands)), list(operands.values()))


def _only_names_in(known: set[Any], spec: Spec) -> Spec:
    if spec.dims is None:
        return spec
    return spec._replace(
        dims=tuple(d if isinstance(d, int) or d in known else None for d in spec.dims)
    )


def _default_version(op_type: str, domain: str) -> int:
    import onnx

    schemas = onnx.defs.get_all_schemas_with_history()
    versions = [
        s.since_version
        for s in schemas
        if (s.name, s.domain) == (op_type, domain) and not s.deprecated
    ]
    if domain:
        return max(versions, default=1)
    if not versions:
        hint = suggestion(op_type, {schema.name for schema in schemas})
        raise InputError(f"ONNX has no operator called {op_type!r}.{hint}")
    return max(OPSET, min(versions))


def _attribute(value: Any, kind: int | None) -> Any:
    import onnx

    if kind in (onnx.AttributeProto.FLOAT, onnx.AttributeProto.FLOATS):  # Whole numbers too.
        return np.asarray(value, float).tolist()
    if isinstance(value, type) and issubclass(value, DataType):
        return value.onnx_type
    if isinstance(value, np.ndarray | Tensor):
        return onnx.numpy_helper.from_array(np.asarray(value))
    return value


def _infer(
    node: Any, version: int, types: dict[str, Any], specs: dict[str, Spec], context: str
) -> Any:
    import onnx

    if not onnx.defs.has(node.op_type, version, node.domain):
        raise InputError(
            f"{context}: version {version} of the domain {node.domain!r} does not define it, so "
            "state its results, as in outputs=[tw.Field('y', tw.Float32, ['n'])]."
        )
    schema = onnx.defs.get_schema(node.op_type, version, node.domain)
    constants = {
        slot: onnx.numpy_helper.from_array(spec.value)
        for slot, spec in specs.items()
        if spec.value is not None and spec.value.size <= 64
    }
    imports = [onnx.helper.make_opsetid(node.domain, version)]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node, types, constants, opset_imports=imports
        )
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        reason = str(error)
        is_shape = reason.startswith("[ShapeInferenceError]")
        is_type = "type" in reason.lower() and "attribute" not in reason.lower()
        kind = ShapeError if is_shape else DTypeError if is_type else InputError
        raise kind(f"{context}: {reason}") from error
    if not all(name in inferred and inferred[name].WhichOneof("value") for name in node.output):
        raise InputError(f"{context}: ONNX cannot infer its results; state them with outputs=.")
    return inferred
