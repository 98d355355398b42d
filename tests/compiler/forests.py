"""Random tree ensembles, and what the specification says that they compute."""

import math
import operator
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

COMPARISONS = {
    "LEQ": operator.le,
    "LT": operator.lt,
    "GTE": operator.ge,
    "GT": operator.gt,
    "EQ": operator.eq,
    "NEQ": operator.ne,
    "MEMBER": lambda x, members: x in members,
}
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
EDGES = [0.0, -0.0, 1e-45, -1e-45, 0.1, 1.0, 2.0, 3.0, 3.4e38, math.inf, -math.inf, math.nan]
FEATURES = 3


@dataclass(eq=False)
class Leaf:
    votes: list


@dataclass(eq=False)
class Branch:
    mode: str
    feature: int
    threshold: object
    nan_is_true: bool
    if_true: object
    if_false: object


def nodes_under(root):
    found = {root: None}
    for node in (pending := [root]):
        for child in (node.if_true, node.if_false) if isinstance(node, Branch) else ():
            if child not in found:
                found[child] = None
                pending.append(child)
    return list(found)


class RandomForest:
    def __init__(self, seed, *, depth, is_new, dtype):
        self.random, self.is_new, self.dtype = np.random.default_rng(seed), is_new, np.dtype(dtype)
        self.targets, self.aggregate = self.pick(1, 3), self.pick(*AGGREGATES)
        self.is_boosted = self.pick(False, True)
        self.bases = [] if is_new else self.pick([], [0.5] * self.targets)
        self.numbers = np.append(EDGES * 20, self.random.normal(size=900))
        if is_new:  # Its thresholds have the input's type.
            self.numbers = self.numbers.astype(dtype).astype(float)
        self.trees = [self.grown(depth, [], at % self.targets, is_root=True) for at in range(11)]

    def pick(self, *values):
        return values[self.random.integers(len(values))]

    def grown(self, depth, earlier, target, *, is_root=False):
        if not is_root and earlier and self.random.random() < 0.03:
            return self.pick(*earlier)
        if not (is_root and self.is_new) and (not depth or self.random.random() < 0.08):
            count = 1 if self.is_new or self.is_boosted else self.pick(0, 1, 2, 3)
            voted = [target] if self.is_boosted else self.random.permutation(self.targets)[:count]
            return Leaf([(int(at), float(self.random.integers(-99, 99))) for at in voted])
        mode = self.pick(*list(COMPARISONS)[: None if self.is_new else -1])
        threshold = self.random.choice(self.numbers).item()
        if mode == "MEMBER":
            threshold = [x for x in self.random.choice(self.numbers, 4).tolist() if x == x]
        sides = [self.grown(max(depth - 1, 0), earlier, target) for _ in range(2)]
        node = Branch(mode, self.pick(*range(FEATURES)), threshold, self.pick(False, True), *sides)
        if mode == "EQ" and self.pick(False, True):  # As converters write a set of categories.
            node = Branch(mode, node.feature, 2.0, False, node.if_true, node)
        earlier.append(node)
        return node

    def rows(self, count):
        """Values at the thresholds, and on either side of them."""
        x = self.random.choice(self.numbers, (count, FEATURES)).astype(self.dtype)
        toward = self.random.choice([-np.inf, np.inf], x.shape).astype(self.dtype)
        return np.where(self.random.random(x.shape) < 0.5, x, np.nextafter(x, toward))

    def expected(self, row):
        votes = [[] for _ in range(self.targets)]
        for node in self.trees:
            while isinstance(node, Branch):
                x = row[node.feature]
                holds = node.nan_is_true if x != x else COMPARISONS[node.mode](x, node.threshold)
                node = node.if_true if holds else node.if_false
            for target, weight in node.votes:
                votes[target].append(weight)
        combine = {"MIN": min, "MAX": max}.get(self.aggregate, sum)
        share = len(self.trees) if self.aggregate == "AVERAGE" else 1
        return [combine(found or [0]) / share + sum(self.bases[:1]) for found in votes]

    def model(self):
        attributes = self._new_attributes() if self.is_new else self._old_attributes()
        op_type = "TreeEnsemble" if self.is_new else "TreeEnsembleRegressor"
        return ensemble_model(op_type, self.dtype, FEATURES, n_targets=self.targets, **attributes)

    def _old_attributes(self):
        columns = {}

        def add(**entries):
            for name, value in entries.items():
                columns.setdefault(name, []).append(value)

        for tree, root in enumerate(self.trees):
            nodes = nodes_under(root)
            ids = dict(zip(nodes, (3 * self.random.permutation(len(nodes))).tolist(), strict=True))
            for node in sorted(nodes, key=ids.get):
                add(nodes_treeids=tree, nodes_nodeids=ids[node])
                is_leaf = isinstance(node, Leaf)
                test = Branch("", 0, 0.0, False, node, node) if is_leaf else node
                add(nodes_modes="LEAF" if is_leaf else f"BRANCH_{node.mode}")
                add(nodes_featureids=test.feature, nodes_values_as_tensor=test.threshold)
                add(nodes_truenodeids=ids[test.if_true], nodes_falsenodeids=ids[test.if_false])
                add(nodes_missing_value_tracks_true=int(test.nan_is_true))
                for target, weight in node.votes if is_leaf else ():
                    add(target_treeids=tree, target_nodeids=ids[node])
                    add(target_ids=target, target_weights=weight)
        thresholds = numpy_helper.from_array(np.array(columns["nodes_values_as_tensor"]))
        columns |= {"nodes_values_as_tensor": thresholds, "aggregate_function": self.aggregate}
        return columns | ({"base_values": self.bases} if self.bases else {})

    def _new_attributes(self):
        nodes = [node for root in self.trees for node in nodes_under(root)]
        branches, leaves = ([x for x in nodes if isinstance(x, kind)] for kind in (Branch, Leaf))
        ids = {node: at for group in (branches, leaves) for at, node in enumerate(group)}
        sets = [x.threshold for x in branches if x.mode == "MEMBER"]

        def tensor(values, dtype=self.dtype):
            return numpy_helper.from_array(np.array(values, dtype))

        attributes = {
            "tree_roots": [ids[root] for root in self.trees],
            "nodes_modes": tensor([list(COMPARISONS).index(x.mode) for x in branches], "uint8"),
            "nodes_featureids": [x.feature for x in branches],
            "nodes_splits": tensor([0 if x.mode == "MEMBER" else x.threshold for x in branches]),
            "nodes_missing_value_tracks_true": [int(x.nan_is_true) for x in branches],
            "membership_values": tensor([x for members in sets for x in (*members, math.nan)]),
            "leaf_targetids": [leaf.votes[0][0] for leaf in leaves],
            "leaf_weights": tensor([leaf.votes[0][1] for leaf in leaves]),
            "aggregate_function": AGGREGATES.index(self.aggregate),
        }
        for side in ("true", "false"):
            children = [getattr(x, f"if_{side}") for x in branches]
            attributes[f"nodes_{side}nodeids"] = [ids[x] for x in children]
            attributes[f"nodes_{side}leafs"] = [int(isinstance(x, Leaf)) for x in children]
        return attributes


def ensemble_model(op_type, dtype, features, **attributes):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    outputs = [helper.make_tensor_value_info("y", kind if op_type == "TreeEnsemble" else 1, None)]
    if op_type.endswith("Classifier"):
        label = 8 if "classlabels_strings" in attributes else 7
        outputs.insert(0, helper.make_tensor_value_info("label", label, None))
    names = [output.name for output in outputs]
    node = helper.make_node(op_type, ["x"], names, domain="ai.onnx.ml", **attributes)
    inputs = [helper.make_tensor_value_info("x", kind, ["rows", features])]
    opsets = [("", 21), ("ai.onnx.ml", 5 if op_type == "TreeEnsemble" else 3)]
    return helper.make_model(
        helper.make_graph([node], "trees", inputs, outputs),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets],
        ir_version=10,
    )
