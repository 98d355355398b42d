"""From outputs to ONNX."""

from collections.abc import Mapping
from typing import Any

import onnx

from tensorwright._base.errors import DTypeError, InputError, ModelError
from tensorwright._convert.exporting.builder import OnnxBuilder, OpsetTooOld
from tensorwright._graph import Output
from tensorwright._graph.graph import NamePool
from tensorwright._onnx import marks
from tensorwright._onnx.marks import OPSET
from tensorwright._onnx.metadata import METADATA_KEY, write_notes
from tensorwright._onnx.opsets import shared_version
from tensorwright._onnx.protos import Skeleton
from tensorwright._primitives.declarations import declare
from tensorwright.dtypes import Variant
from tensorwright.dtypes._lookup import stored_type

Named = Mapping[str, Output[Any]]
_OLDEST_OPSET = 18  # Before it, reductions and padding take their axes in other ways.


def export(
    inputs: Named, outputs: Named, metadata: Mapping[str, str], opset: int | None
) -> tuple[Skeleton, dict[str, str]]:
    """The model that computes `outputs` from `inputs`, and the source line of each node."""
    _check_arguments(inputs, outputs, metadata, opset)
    builder, results = _lowered(inputs, outputs, opset)
    graph, renamed = builder.graph, {}
    computed = graph.computed()
    for (name, output), result in zip(outputs.items(), results, strict=True):
        if result != name and (result in renamed or result not in computed):
            [result] = builder.node("Identity", [result], {})
        renamed[result] = name
        graph.outputs[result] = declare(output._spec)

    proto, used, domains = onnx.ModelProto(producer_name=marks.PRODUCER), set[str](), set[str]()
    graph.prune(used)
    graph.write(proto.graph, renamed, domains)
    for name, tensor in builder.initializers.small.items():
        if name in used:
            tensor.name = name
            proto.graph.initializer.append(tensor)
    for name, spec in builder.specs.items():
        if name in used and name in computed and name not in renamed and spec.dims is not None:
            proto.graph.value_info.add(name=name, type=declare(spec))
    proto.opset_import.add(domain="", version=builder.opset)
    for domain in sorted(domains):
        proto.opset_import.add(
            domain=domain, version=shared_version(domain, builder.domains[domain])
        )
    proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    for key, text in sorted(_metadata(builder, {**inputs, **outputs}, metadata).items()):
        proto.metadata_props.add(key=key, value=text)
    weights = {name: tensor for name, tensor in builder.initializers.large.items() if name in used}
    skeleton = Skeleton(proto, weights)
    if builder.opset < OPSET:
        _check_old_opset(skeleton, builder.opset)
    return skeleton, builder.origins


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


def _metadata(builder: OnnxBuilder, values: Named, given: Mapping[str, str]) -> dict[str, str]:
    """The called models' metadata, the user's over it, and our notes on types and labels."""
    entries = (entry for part in builder.fragments for entry in part.proto.metadata_props)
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
    if notes:
        write_notes(metadata, notes)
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
