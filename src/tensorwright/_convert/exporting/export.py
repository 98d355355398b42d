"""From outputs to ONNX, in four stages.

1. Lower. The builder walks the ops that the outputs need, oldest first, and each op's primitive
   writes its nodes as light records. A folded output becomes a constant, and a called model's
   nodes are copied in at this export's opset. If anything needs a later opset, this stage starts
   again with that one.
2. Name the outputs. A computed value is renamed. An input, a constant, or a value that is returned
   twice passes through an Identity.
3. Write. Records that no output needs are dropped, and the rest become one message. Large
   constants stay beside it as the skeleton's weights, and are not copied.
4. Describe. The message gets the opsets that its nodes use, the called models' metadata, and our
   notes on variables and on the types that ONNX lacks.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import onnx

from tensorwright._base.errors import DTypeError, InputError, ModelError
from tensorwright._convert.exporting.builder import OnnxBuilder, OpsetTooOld
from tensorwright._convert.exporting.variables import ExportedVariables, Named, Updates
from tensorwright._graph.graph import NamePool
from tensorwright._onnx import marks
from tensorwright._onnx.marks import OPSET
from tensorwright._onnx.metadata import METADATA_KEY, VariableNote, write_notes
from tensorwright._onnx.opsets import imports_of, nodes_of, shared_version
from tensorwright._onnx.skeleton import Skeleton
from tensorwright._primitives.declarations import declare
from tensorwright.dtypes import Variant
from tensorwright.dtypes._lookup import stored_type

_OLDEST_OPSET = 18  # Before it, reductions and padding take their axes in other ways.


def export(
    inputs: Named,
    outputs: Named,
    metadata: Mapping[str, str],
    opset: int | None,
    updates: Updates | None = None,
) -> Skeleton:
    """The model that computes `outputs` from `inputs`, and makes `updates` to its variables."""
    variables = ExportedVariables(inputs, outputs, updates or {})
    all_inputs, all_outputs = {**inputs, **variables.inputs}, {**outputs, **variables.outputs}
    _check_arguments(all_inputs, all_outputs, metadata, opset)
    builder, results = _lowered(all_inputs, all_outputs, opset)
    if (opset, builder.opset) == (None, OPSET) and any(map(_fails_at_21, builder.called_models)):
        with suppress(ModelError):  # Something else may need opset 21.
            return export(inputs, outputs, metadata, 20, updates)
    renamed = _name_outputs(builder, all_outputs, results)
    skeleton = variables.stored_in(_written(builder, renamed))
    entries = _metadata(builder, {**inputs, **outputs}, metadata, variables.notes)
    for key, text in sorted(entries.items()):
        skeleton.proto.metadata_props.add(key=key, value=text)
    if builder.opset < OPSET:
        _check_old_opset(skeleton, builder.opset)
    return skeleton


def _fails_at_21(model: Skeleton) -> bool:
    """ONNX Runtime's own optimisers break int8 quantisation, but only from opset 21 on."""
    if imports_of(model.proto).get("", OPSET) >= 21:
        return False
    stored = (held.t for node in nodes_of(model.proto) for held in node.attribute)
    types = {tensor.data_type for tensor in (*model.proto.graph.initializer, *stored)}
    quantizes = any(node.op_type == "QuantizeLinear" for node in nodes_of(model.proto))
    return quantizes and onnx.TensorProto.INT8 in types


def _check_arguments(
    inputs: Named, outputs: Named, metadata: Mapping[str, str], opset: int | None
) -> None:
    newest = onnx.defs.onnx_opset_version()
    if opset is not None and not (type(opset) is int and _OLDEST_OPSET <= opset <= newest):
        raise InputError(f"Expected an opset from {_OLDEST_OPSET} to {newest}; got {opset!r}.")
    if not outputs:
        raise InputError("A model needs at least one output.")
    for name in (*inputs, *outputs):
        if not isinstance(name, str) or not name:
            raise InputError(f"An input's or output's name is a string; got {name!r}.")
        if name in inputs and outputs.get(name, inputs[name]) is not inputs[name]:
            raise InputError(f"{name!r} names both an input and an output. Rename one of them.")
    for key, text in metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise DTypeError(f"Metadata maps strings to strings; got {key!r}: {text!r:.60}.")
        if key == METADATA_KEY:
            raise InputError(f"The metadata key {key!r} is reserved.")


def _lowered(inputs: Named, outputs: Named, asked: int | None) -> tuple[OnnxBuilder, list[str]]:
    opset = asked or OPSET
    while True:
        builder = OnnxBuilder(opset, asked is not None, [*inputs, *outputs])
        try:
            for name, output in inputs.items():
                builder.bind(output, name)
            results = builder.lower(list(outputs.values()))
        except OpsetTooOld as need:
            if asked is not None:
                raise ModelError(
                    f"Opset {asked} was asked for, but {need.feature} needs {need.opset}."
                ) from None
            opset = need.opset
        else:
            return builder, [
                name if name in inputs else r for name, r in zip(outputs, results, strict=True)
            ]


def _name_outputs(builder: OnnxBuilder, outputs: Named, results: list[str]) -> dict[str, str]:
    """Declare the graph's outputs, and return the user's name for each by the builder's."""
    renamed: dict[str, str] = {}
    computed = builder.graph.computed()
    for (name, output), result in zip(outputs.items(), results, strict=True):
        if result != name and (result in renamed or result not in computed):
            [result] = builder.node("Identity", [result], {})
        renamed[result] = name
        builder.graph.outputs[result] = declare(output._spec)
    return renamed


def _written(builder: OnnxBuilder, renamed: Mapping[str, str]) -> Skeleton:
    proto, used, domains = onnx.ModelProto(producer_name=marks.PRODUCER), set[str](), set[str]()
    builder.graph.prune(used)
    builder.graph.write(proto.graph, renamed, domains)
    for name, tensor in builder.initializers.small.items():
        if name in used:
            tensor.name = name
            proto.graph.initializer.append(tensor)
    inner = (builder.graph.computed() & used) - renamed.keys()
    for name, spec in builder.specs.items():
        if name in inner and spec.dims is not None:
            proto.graph.value_info.add(name=name, type=declare(spec))
    proto.opset_import.add(domain="", version=builder.opset)
    for domain in sorted(domains):
        version = shared_version(domain, builder.domains[domain])
        proto.opset_import.add(domain=domain, version=version)
    proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    weights = {name: tensor for name, tensor in builder.initializers.large.items() if name in used}
    return Skeleton(proto, weights, builder.origins)


def _metadata(
    builder: OnnxBuilder,
    values: Named,
    given: Mapping[str, str],
    variables: Mapping[str, VariableNote],
) -> dict[str, str]:
    """The called models' metadata, the user's over it, and our notes on types and labels."""
    entries = (entry for part in builder.called_models for entry in part.proto.metadata_props)
    pairs = dict.fromkeys(
        (entry.key, entry.value) for entry in entries if entry.key != METADATA_KEY
    )
    keys = NamePool()
    metadata = {**{keys.claim(key): text for key, text in pairs}, **given}
    notes: dict[str, dict[str, Any]] = {}
    for name, output in values.items():
        if output.dtype is not Variant and stored_type(output.dtype) is not output.dtype:
            notes[name] = {"dtype": output.dtype.name}
        elif output._spec.labels:
            notes[name] = {"labels": output._spec.labels}
    if notes or variables:
        write_notes(metadata, notes, variables=variables)
    return metadata


def _check_old_opset(skeleton: Skeleton, opset: int) -> None:
    """Lowerings are written for our own opset, and most are also valid a few versions earlier."""
    proto = skeleton.with_weights_as_inputs()
    try:
        onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
        for value in (*proto.graph.input, *proto.graph.output):
            if value.type.HasField("tensor_type"):  # The checker wants a rank, but any will do.
                value.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(proto)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"The graph needs a later opset than {opset}: {error}") from error
