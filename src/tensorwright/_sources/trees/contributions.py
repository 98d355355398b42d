"""Adding the output `contributions` to a trained model."""

from __future__ import annotations

import base64
import json
from functools import partial

from tensorwright._base.errors import ModelError, UnusedOptionError
from tensorwright._model.model import Model

_OUTPUT, _BIAS = "contributions", "bias"


def with_contributions(model: Model) -> Model:
    """As `tw.trees.with_contributions` describes."""
    return model._part(_OUTPUT, partial(_explained, model)) or model


def _explained(model: Model) -> Model | None:
    """`None` if the model has the output already."""
    import numpy as np
    import onnx_ir as ir

    from tensorwright._onnx import ensembles
    from tensorwright._onnx.metadata import read_notes, write_notes
    from tensorwright._onnx.nodes import constant, operator

    if ensembles.CONTRIBUTIONS in map(operator, model._ir.graph):
        return None
    edited = model._ir.clone()
    graph = edited.graph
    found = [x for x in ensembles.ensembles_in(graph) if ensembles.TRAINING in x.metadata_props]
    if len(found) != 1:
        raise UnusedOptionError(
            f"Contributions need one set of trees with the counts of its training, and the model "
            f"has {len(found)}. A converter drops those counts: load the trained object, or its "
            "library's own file.",
            _OUTPUT,
        )
    [node] = found
    try:
        record = json.loads(node.metadata_props[ensembles.TRAINING])
        labels, base = [*record["features"], _BIAS], np.array(record["base"], float, ndmin=1)
        shares = np.frombuffer(base64.b64decode(node.metadata_props[ensembles.SHARES]), "<f8")
        attributes = [
            ir.AttrTensor("true_shares", ir.Tensor(shares)),
            ir.AttrInt64("n_features", len(labels) - 1),
            ir.AttrInt64s("feature_of_column", record["feature_of_column"]),
            ir.AttrTensor("base_values", ir.Tensor(base)),
            ir.AttrTensor("divisor", ir.Tensor(np.array([record["divisor"]], float))),
        ]
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"The model's note of its training is damaged: {error}") from error
    if vectors := ensembles.leaf_vectors(node):
        attributes.append(
            ir.AttrTensor("leaf_vectors", ir.Tensor(np.asarray(constant(vectors[1]))))
        )
    elif any(user.op_type == "Cast" for user in node.outputs[0].consumers()):
        raise UnusedOptionError("Trees with linear leaves have no TreeSHAP values.", _OUTPUT)
    taken = {*model.signature.inputs, *model.signature.outputs}
    if _BIAS in labels[:-1] or _OUTPUT in taken:
        raise ModelError(
            f"Contributions use the names {_OUTPUT!r} and {_BIAS!r}, and the model has one of them "
            "already. Rename that column, and train again."
        )
    rows = (graph.outputs[0].shape or [None])[0]
    shape = ir.Shape([rows, *[len(base)] * (len(base) > 1), len(labels)])
    result = ir.Value(name=_OUTPUT, type=ir.TensorType(ir.DataType.DOUBLE), shape=shape)
    held = [*node.attributes.values(), *attributes]
    graph.append(
        ir.Node(
            ensembles.DOMAIN, "Contributions", node.inputs, held, outputs=[result], name=_OUTPUT
        )
    )
    graph.outputs.append(result)
    graph.opset_imports[ensembles.DOMAIN] = ensembles.VERSION
    notes = read_notes(edited.metadata_props)
    write_notes(edited.metadata_props, {**notes, _OUTPUT: {"labels": labels}})
    return model._edited(edited)
