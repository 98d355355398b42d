"""A trained model as ONNX."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._model.model import Model
from tensorwright._onnx import marks
from tensorwright._onnx.ensembles import ENSEMBLE, REFUSAL, SHARES, TRAINING
from tensorwright._onnx.metadata import write_notes
from tensorwright._onnx.types import T
from tensorwright._sources.trees.columns import Column
from tensorwright._sources.trees.scoring import UNNAMED, features_of, labels_of, outputs_of
from tensorwright._sources.trees.trained import Trained, Trees
from tensorwright._tensor.incoming import Array

_ROWS = "rows"
_IR_VERSION, _ML_OPSET = 10, 5
_AT_MOST, _MEMBER = 0, 6


def as_model(trained: Trained) -> Model:
    features, notes = features_of(trained).values(), dict[str, dict[str, Any]]()
    declared: list[tuple[str, Any, list[int | str]]]
    if isinstance(trained.names, int):
        declared = [(UNNAMED, next(iter(features)).dtype, [_ROWS, trained.names])]
    else:
        declared = [(feature.name, feature.dtype, [_ROWS]) for feature in features]
        notes = {x.name: {"categories": x.categories} for x in features if x.categories}
    inputs = {
        name: ir.Value(name=name, type=ir.TensorType(T(dtype.onnx_type)), shape=ir.Shape(shape))
        for name, dtype, shape in declared
    }
    writer = _Writer(trained, inputs)
    outputs = outputs_of(trained, writer, inputs)
    if clashes := outputs.keys() & inputs.keys():
        raise ModelError(
            f"It has a feature called {min(clashes)!r}, which is the name of one of its outputs. "
            "Rename that column, and train again."
        )
    targets, classes = len(trained.base), labels_of(trained.classes or ())
    for name, value in outputs.items():
        dtype, row = T.DOUBLE, [targets] * (targets > 1)
        if name == "probabilities":
            row, notes[name] = [len(classes)], {"labels": classes.tolist()}
        elif name == "label":
            dtype, row = _tensor(classes).dtype, row * trained.is_multilabel
        value.name, value.type, value.shape = name, ir.TensorType(dtype), ir.Shape([_ROWS, *row])
    graph = ir.Graph(
        [*inputs.values()],
        [*outputs.values()],
        nodes=writer.nodes,
        initializers=writer.constants,
        opset_imports={"": marks.OPSET, "ai.onnx.ml": _ML_OPSET},
        name="main",
    )
    model = ir.Model(graph, ir_version=_IR_VERSION, producer_name=marks.PRODUCER)
    write_notes(model.metadata_props, notes)
    return Model(model)


class _Writer:
    """The `Ops` that writes nodes."""

    def __init__(self, trained: Trained, inputs: dict[str, ir.Value]) -> None:
        self._trained, self._inputs = trained, inputs
        self.nodes: list[ir.Node] = []
        self.constants: list[ir.Value] = []

    def __call__(self, op_type: str, *operands: Any, refusal: str = "", **attributes: Any) -> Any:
        notes = {REFUSAL: refusal} if refusal else {}
        if op_type == ENSEMBLE:
            operands[0].dtype = T.DOUBLE  # So that it can be compiled with no inference of types.
            notes[TRAINING] = self._training(attributes["columns"])
            held, notes[SHARES] = _ensemble_attributes(attributes["trees"], attributes["targets"])
        else:
            held = [_attribute(name, value) for name, value in attributes.items()]
        domain, _, op_type = op_type.rpartition(".")
        inputs = [x if isinstance(x, ir.Value) else self._constant(x) for x in operands]
        result = ir.Value(name=self._name(op_type))
        self.nodes.append(
            ir.Node(
                domain,
                op_type,
                inputs,
                held,
                outputs=[result],
                name=result.name,
                metadata_props=notes,
            )
        )
        return result

    def _name(self, kind: str) -> str:
        name = f"{kind}/{len(self.nodes) + len(self.constants)}"
        while name in self._inputs:
            name += "_"
        return name

    def _constant(self, value: Any) -> ir.Value:
        name = self._name("constant")
        tensor = _tensor(np.asarray(value), name)
        shape, kind = ir.Shape(np.shape(value)), ir.TensorType(tensor.dtype)
        self.constants.append(ir.Value(name=name, shape=shape, type=kind, const_value=tensor))
        return self.constants[-1]

    def _training(self, columns: Sequence[Column]) -> str:
        trained = self._trained
        if isinstance(trained.names, int):
            names = {at: str(at) for at in range(trained.names)}
        else:
            names = {at: feature.name for at, feature in features_of(trained).items()}
        places = {at: place for place, at in enumerate(names)}
        record = {
            "features": [*names.values()],
            "feature_of_column": [places[column.feature] for column in columns],
            "base": trained.base.tolist(),
            "divisor": trained.divisor,
        }
        return json.dumps(record)


class _Integers(ir.Attr):
    """A list attribute that stays an array, since a tuple of a million ints is slow to make."""

    __slots__ = ("_numbers",)

    def __init__(self, name: str, numbers: Array) -> None:
        super().__init__(name, ir.AttributeType.INTS, ())
        self._numbers = np.ascontiguousarray(numbers, np.longlong).data

    @property
    def value(self) -> Sequence[int]:
        return self._numbers


def _tensor(values: Array, name: str | None = None) -> ir.TensorProtocol:
    if values.dtype.hasobject:
        texts = [text.encode() for text in values.tolist()]
        return ir.StringTensor(texts, shape=ir.Shape(values.shape), name=name)
    return ir.Tensor(values, name=name)


def _attribute(name: str, value: Any) -> ir.Attr:
    if isinstance(value, np.ndarray):
        return ir.AttrTensor(name, _tensor(value))
    if name == "keys_strings":
        return ir.AttrStrings(name, value)
    return ir.AttrInt64s(name, value) if isinstance(value, list) else ir.AttrInt64(name, value)


def _ensemble_attributes(trees: Trees, targets: int) -> tuple[list[ir.Attr], str]:
    """The attributes, in which going left is the true branch, and the note of shares."""
    is_leaf = trees.left < 0
    # The operator writes a tree that is one leaf as a branch with that leaf on both sides.
    is_branch = ~is_leaf
    is_branch[trees.roots] = True
    branches, leaves = np.flatnonzero(is_branch), np.flatnonzero(is_leaf)
    branch_numbers = np.zeros(len(is_leaf), int)
    branch_numbers[branches] = np.arange(len(branches))
    numbers = branch_numbers.copy()
    numbers[leaves] = np.arange(len(leaves))
    left, right, stumps = trees.left[branches], trees.right[branches], is_leaf[branches]
    left[stumps] = right[stumps] = branches[stumps]
    left_covers = trees.covers[left]
    covers = left_covers + trees.covers[right]
    shares = np.divide(left_covers, covers, np.full(len(left), 0.5), where=covers > 0)
    modes, splits, members = _tests(trees, branch_numbers, trees.thresholds[branches])
    integers = {
        "tree_roots": branch_numbers[trees.roots],
        "nodes_featureids": trees.columns[branches].clip(0),
        "nodes_missing_value_tracks_true": trees.missing_goes_left[branches],
        "nodes_truenodeids": numbers[left],
        "nodes_trueleafs": is_leaf[left],
        "nodes_falsenodeids": numbers[right],
        "nodes_falseleafs": is_leaf[right],
        "leaf_targetids": trees.targets[leaves],
    }
    tensors = {
        "nodes_modes": modes,
        "nodes_splits": splits,
        "leaf_weights": trees.values[leaves, 0],
        "membership_values": members,
    }
    attributes = [
        ir.AttrInt64("n_targets", targets),
        *(_Integers(name, values) for name, values in integers.items()),
        *(_attribute(name, values) for name, values in tensors.items() if len(values)),
    ]
    return attributes, base64.b64encode(shares.astype("<f8").tobytes()).decode()


def _tests(trees: Trees, numbers: Array, splits: Array) -> tuple[Array, Array, Array]:
    """Each branch's mode and threshold, and the sets in turn, each ended by NaN."""
    branches, sizes, members = trees.sets.picked(np.argsort(trees.sets.branches, kind="stable"))
    modes, is_filled = np.full(len(splits), _AT_MOST, np.uint8), sizes > 0
    modes[numbers[branches[is_filled]]] = _MEMBER
    # ONNX Runtime cannot take an empty set. No number is at most NaN either.
    splits[numbers[branches]] = np.where(is_filled, 0, np.nan)
    is_member = np.ones(len(members) + np.count_nonzero(is_filled), bool)
    is_member[np.cumsum(sizes[is_filled] + 1) - 1] = False
    listed = np.full(len(is_member), np.nan)
    listed[is_member] = members
    return modes, splits, listed
