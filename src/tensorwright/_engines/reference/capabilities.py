"""What the reference engine computes correctly, and by which of its two means.

ONNX's evaluator ignores attributes that it does not know, so it gets only an allow-list: operators
and attributes that a test has shown it to get right. Our own interpreter takes any other node that
has an import rule.
"""

from importlib.util import find_spec

import onnx
import onnx_ir as ir

from tensorwright._engines.reference.interpreting import import_refusal
from tensorwright._onnx.nodes import operator, schema
from tensorwright._onnx.operators import words
from tensorwright._onnx.types import is_legal, type_names

_EVALUATED = words("""
    Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention Bernoulli
    BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast CastLike
    CausalConvWithState Ceil Celu CenterCropPad Clip Col2Im Compress Concat ConcatFromSequence
    Constant ConstantOfShape Cos Cosh CumProd DFT DeformConv DepthToSpace DequantizeLinear
    DequantizePacked Det Dropout Einsum Elu Equal Exp Expand Expm1 EyeLike Flatten Floor Gather
    GatherND GeGLU Gemm Greater GreaterOrEqual GridSample GroupedMatMul HammingWindow
    HannWindow HardSigmoid HardSwish Identity ImageDecoder IsInf IsNaN LeakyRelu Less
    LessOrEqual LinearAttention Log Log1p LogCumSumExp MatMul Max MaxUnpool Mean MelWeightMatrix
    Min Mul Neg NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot Optional
    OptionalGetElement OptionalHasElement Or PRelu Pack Pow QuantizeLinear RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal RegexFullMatch Relu
    Reshape ReverseSequence RoiAlign RotaryEmbedding Round STFT ScatterElements ScatterND Selu
    SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength Shape
    Shrink Sigmoid Sign Sin Sinh Size Slice SoftmaxCrossEntropyLoss Softsign SpaceToDepth
    SplitToSequence Sqrt Squeeze StringConcat StringNormalizer StringSplit Sub Sum SwiGLU Swish
    Tan Tanh TensorScatter TfIdfVectorizer ThresholdedRelu Tile TopK Transpose Trilu Unique
    Unpack Unsqueeze Where Xor""")
_EVALUATED |= {
    f"ai.onnx.ml.{name}"
    for name in words("""ArrayFeatureExtractor Binarizer DictVectorizer FeatureVectorizer Imputer
        LabelEncoder LinearClassifier LinearRegressor Normalizer OneHotEncoder SVMClassifier
        SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor""")
}
_EVALUATED |= {f"ai.onnx.preview.training.{name}" for name in ("Adagrad", "Adam", "Momentum")}
_EVALUATED |= {"ai.onnx.preview.FlexAttention"}

_OLDEST_OPSET, _NEWEST_OPSET = 7, 29
"""A later version of an operator may have attributes that nothing has tested."""
_FIRST_OPSETS = {"RoiAlign": 16}
"""It gives an earlier version the meaning that the operator has had since this one."""
_UNTESTED = {
    "DeformConv": words("dilations group strides"),
    "QuantizeLinear": words("precision"),
    "TensorScatter": words("axis"),
}
"""Attributes that must have their defaults."""
_PREFER_INTERPRETER = words("QuantizeLinear DequantizeLinear")
"""The evaluator is for the types that the rules of these do not cover."""


def is_evaluated(node: ir.Node) -> bool:
    """Whether ONNX's evaluator computes the node, and not our interpreter."""
    name, definition = operator(node), schema(node)
    if name not in _EVALUATED or definition is None:
        return False
    if not node.domain:
        # Before opset 7, these attributes gave broadcasting another meaning.
        is_legacy = (node.version or 1) < _OLDEST_OPSET and "broadcast" in definition.attributes
        is_new = definition.since_version > _NEWEST_OPSET
        if is_legacy or is_new or (node.version or 1) < _FIRST_OPSETS.get(name, 0):
            return False
    if not all(_is_default(node, definition, key) for key in _UNTESTED.get(name, ())):
        return False
    return name not in _PREFER_INTERPRETER or import_refusal(node, may_wait=False) is not None


def _is_default(node: ir.Node, definition: onnx.defs.OpSchema, name: str) -> bool:
    if (given := node.attributes.get(name)) is None:
        return True
    declared = definition.attributes[name].default_value
    if declared.name:
        return bool(given.value == onnx.helper.get_attribute_value(declared))
    return set(given.value) == {1}  # Strides and dilations.


def refusal(node: ir.Node) -> str | None:
    """Why the engine must not be given `node`, if it must not."""
    if schema(node) is None:
        return "the operator is not in the ONNX standard"
    if not is_legal(node):
        attributes = ", ".join(node.attributes) or "none"
        return f"the standard does not define it on {type_names(node)} (attributes: {attributes})"
    if operator(node) == "ImageDecoder" and not find_spec("PIL"):
        return "it decodes images with Pillow; run `pip install pillow`"
    if is_evaluated(node) or (reason := import_refusal(node, may_wait=True)) is None:
        return None
    return f"it is not on the evaluator's allow-list, and {reason}"
