"""The attributes of TreeEnsemble, TreeEnsembleRegressor and TreeEnsembleClassifier as arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.errors import ModelError
from tensorwright._onnx.nodes import attribute

if TYPE_CHECKING:
    import onnx_ir as ir

Array: TypeAlias = NDArray[Any]

# In the order of TreeEnsemble's numbers.
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF = range(8)
_MODE_NAMES = [f"BRANCH_{x}" for x in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")] + ["LEAF"]


class Ensemble(NamedTuple):
    """Each of the first six arrays has an entry for each node, leaves included."""

    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    members: Array
    """The set of each `MEMBER` node in turn, each ended by NaN."""
    roots: Array
    voters: Array
    """The leaf of each vote."""
    targets: Array
    weights: Array


def read(node: ir.Node) -> Ensemble:
    """Raises `ModelError` unless every number that names a node does name one."""
    is_older = node.op_type in ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
    return _read_by_id(node) if is_older else _read_by_position(node)


def values(node: ir.Node, name: str, dtype: type, count: int | None = None) -> Array:
    """A list attribute, or its twin that is a tensor."""
    found = attribute(node, f"{name}_as_tensor", attribute(node, name, ()))
    if isinstance(found, tuple | list):
        array: Array = np.fromiter(found, dtype, len(found))
    else:
        array = np.asarray(found.numpy() if hasattr(found, "numpy") else found, dtype).ravel()
    if count not in (None, len(array)):
        raise ModelError(f"{name} has {len(array)} entries, where {count} are needed")
    return array


def _tracks_nan(node: ir.Node, count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return (
        values(node, name, np.int8, count) != 0 if attribute(node, name) else np.zeros(count, bool)
    )


def _read_by_id(node: ir.Node) -> Ensemble:
    """The older operators, in which a node is named by its tree's id and its own."""
    trees, codes = values(node, "nodes_treeids", int), {x: at for at, x in enumerate(_MODE_NAMES)}
    names, count = attribute(node, "nodes_modes", ()), len(trees)
    if unknown := {*names} - (codes.keys() - {"BRANCH_MEMBER"}):
        raise ModelError(f"{min(unknown)!r} is not a mode")
    if len(names) != count or not count:
        raise ModelError(f"it has {count} nodes, and {len(names)} modes")
    modes = np.fromiter(map(codes.__getitem__, names), np.int8, count)
    own = _joined(trees, values(node, "nodes_nodeids", int, count))
    order = np.argsort(own, kind="stable")
    known = own[order]
    if (known[1:] == known[:-1]).any():
        raise ModelError("two nodes of one tree have the same id")

    def positions(tree_ids: Array, node_ids: Array, what: str) -> Array:
        wanted = _joined(tree_ids, node_ids)
        found: Array = order[known.searchsorted(wanted).clip(max=count - 1)]
        if (missing := np.flatnonzero(own[found] != wanted)).size:
            tree, name = tree_ids[missing[0]], node_ids[missing[0]]
            raise ModelError(f"{what} names node {name} of tree {tree}, which does not exist")
        return found

    is_branch, children = modes != LEAF, []
    for side in ("true", "false"):
        children.append(np.arange(count, dtype=np.int32))
        ids = values(node, f"nodes_{side}nodeids", int, count)
        children[-1][is_branch] = positions(trees[is_branch], ids[is_branch], "a branch")
    is_root = np.ones(count, bool)
    for child in children:
        is_root[child[is_branch]] = False
    candidates = np.flatnonzero(is_root)
    roots = np.sort(candidates[np.unique(trees[candidates], return_index=True)[1]])
    if len(roots) < len(np.unique(known >> 32)):
        raise ModelError("a tree has a cycle")
    prefix = "class" if node.op_type == "TreeEnsembleClassifier" else "target"
    weights = values(node, f"{prefix}_weights", float)
    tree_ids, node_ids, targets = (
        values(node, f"{prefix}_{name}", int, len(weights))
        for name in ("treeids", "nodeids", "ids")
    )
    return Ensemble(
        modes,
        values(node, "nodes_featureids", int, count),
        values(node, "nodes_values", float, count),
        children[0],
        children[1],
        _tracks_nan(node, count),
        np.zeros(0),
        roots,
        positions(tree_ids, node_ids, "a vote"),
        targets,
        weights,
    )


def _joined(trees: Array, nodes: Array) -> Array:
    if np.abs(trees).max(initial=0) >> 31 or np.abs(nodes).max(initial=0) >> 31:
        raise ModelError("an id does not fit in 32 bits")
    return (trees << 32) + (nodes & 0xFFFFFFFF)


def _read_by_position(node: ir.Node) -> Ensemble:
    """The newer operator, which lists its branches and its leaves apart."""
    modes, weights = values(node, "nodes_modes", int), values(node, "leaf_weights", float)
    count, leaves = len(modes), len(weights)
    roots = _within(values(node, "tree_roots", int), count, "a tree's root")
    if not len(roots):
        raise ModelError("it has no trees")
    children = []
    for side in ("true", "false"):
        ids, is_leaf = (values(node, f"nodes_{side}{x}", int, count) for x in ("nodeids", "leafs"))
        _within(ids, np.where(is_leaf, leaves, count), "a branch's child")
        children.append(np.append(ids + count * (is_leaf != 0), count + np.arange(leaves)))
    members = values(node, "membership_values", float)
    members = members if np.isnan(members[-1:]).all() else np.append(members, np.nan)
    if np.isnan(members).sum() < (modes == MEMBER).sum():
        raise ModelError("membership_values has too few sets")
    return Ensemble(
        np.append(_within(modes, LEAF, "a mode"), np.full(leaves, LEAF)),
        np.pad(values(node, "nodes_featureids", int, count), (0, leaves)),
        np.pad(values(node, "nodes_splits", float, count), (0, leaves)),
        children[0],
        children[1],
        np.pad(_tracks_nan(node, count), (0, leaves)),
        members,
        roots,
        count + np.arange(leaves),
        values(node, "leaf_targetids", int, leaves),
        weights,
    )


def _within(numbers: Array, limit: Array | int, what: str) -> Array:
    if (outside := (numbers < 0) | (numbers >= limit)).any():
        raise ModelError(f"{what} is {numbers[outside][0]}, which is out of range")
    return numbers
