"""The results of the operators in scikit-learn's pipelines, for which ONNX infers little."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from tensorwright._onnx.ensembles import CONTRIBUTIONS
from tensorwright._onnx.nodes import attribute, operator
from tensorwright._primitives.sizes import Dim
from tensorwright._primitives.spec import Dims, Spec, product
from tensorwright.dtypes import Float32, Float64, Int64, String, Variant

_ML = "ai.onnx.ml."


def classical_results(node: ir.Node, operands: Sequence[Spec | None]) -> list[Spec] | None:
    """The specs of a node's results, or `None` if its operator is not one of these."""
    rule = _RULES.get(operator(node))
    if rule is None or not operands or any(x is None or x.dtype is Variant for x in operands):
        return None
    return rule(node, *operands) if operands[0] and operands[0].dims else None


def _rows(x: Spec) -> Dim:
    """A vector is one row."""
    return x.known_dims[0] if len(x.known_dims) > 1 else 1


def _classifier(node: ir.Node, x: Spec) -> list[Spec]:
    texts = attribute(node, "classlabels_strings")
    labels = texts or attribute(node, "classlabels_int64s") or attribute(node, "classlabels_ints")
    # A support vector machine with no probabilities has a score for each pair of classes.
    width = len(labels) if labels and node.op_type != "SVMClassifier" and len(labels) > 1 else None
    if node.op_type == "LinearClassifier" and width and width > 2:
        width = len(attribute(node, "intercepts", ())) or None
    return [Spec(String if texts else Int64, (_rows(x),)), Spec(Float32, (_rows(x), width))]


def _regressor(node: ir.Node, x: Spec) -> list[Spec]:
    targets = attribute(node, "targets", attribute(node, "n_targets", 1))
    return [Spec(x.dtype if node.op_type == "TreeEnsemble" else Float32, (_rows(x), targets))]


def _contributions(node: ir.Node, x: Spec) -> list[Spec]:
    targets = getattr(attribute(node, "base_values"), "size", 1)
    width = attribute(node, "n_features", 0) + 1
    return [Spec(Float64, (_rows(x), *[targets] * (targets > 1), width))]


def _features(node: ir.Node, *operands: Spec) -> list[Spec]:
    width = sum(attribute(node, "inputdimensions", ())) or None
    return [Spec(Float32, (_rows(operands[0]), width))]


def _extracted(node: ir.Node, x: Spec, indices: Spec) -> list[Spec]:
    count = None if indices.dims is None else product(indices.dims)
    return [Spec(x.dtype, (*(x.known_dims[:-1] or [1]), count))]


def _normalized_strings(node: ir.Node, x: Spec) -> list[Spec]:
    """With stop words to drop, it can give fewer strings, and with none left it gives one."""
    dims: Dims = (*x.known_dims[:-1], None) if attribute(node, "stopwords") else x.known_dims
    return [Spec(String, dims)]


def _term_counts(node: ir.Node, x: Spec) -> list[Spec]:
    width = max(attribute(node, "ngram_indexes", ()), default=-1) + 1
    return [Spec(Float32, (*x.known_dims[:-1], width))]


def _floats(node: ir.Node, x: Spec) -> list[Spec]:
    return [Spec(Float32, x.dims)]


_RULES: dict[str, Callable[..., Any]] = {
    **{f"{_ML}{kind}Classifier": _classifier for kind in ("Linear", "SVM", "TreeEnsemble")},
    **{f"{_ML}{kind}Regressor": _regressor for kind in ("Linear", "SVM", "TreeEnsemble")},
    f"{_ML}TreeEnsemble": _regressor,
    CONTRIBUTIONS: _contributions,
    f"{_ML}FeatureVectorizer": _features,
    f"{_ML}ArrayFeatureExtractor": _extracted,
    f"{_ML}Imputer": lambda node, x: [Spec(x.dtype, x.dims)],
    f"{_ML}Normalizer": _floats,
    f"{_ML}Scaler": _floats,
    "StringNormalizer": _normalized_strings,
    "TfIdfVectorizer": _term_counts,
    "com.microsoft.Tokenizer": lambda node, x: [Spec(String, (*x.known_dims, None))],
}
