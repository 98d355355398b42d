"""Which of ONNX Runtime's graph optimisers may run: only those that a test has shown to be right.

`tests/engines/onnxruntime/test_optimizers.py` generates each trusted optimiser's pattern in its
odd forms. Some are right only on the usual forms, and are off for a model that has another.
"""

import re
import subprocess
import sys
from collections.abc import Callable
from functools import cache

import onnx_ir as ir

from tensorwright._base.errors import ModelError
from tensorwright._base.extras import import_engine
from tensorwright._engines.onnxruntime.probes import probe_model
from tensorwright._onnx import odd_patterns
from tensorwright._onnx.nodes import walk
from tensorwright._onnx.operators import words

KNOWN_RELEASE = (1, 32)
"""The last release whose optimisers are all listed here."""

RULE_SETS = words("Level1_RuleBasedTransformer Level2_RuleBasedTransformer")
"""Each runs many small rules, which ONNX Runtime does not list."""

UNTRUSTED = words("""
    AttentionFusion Avx2WeightS8ToU8Transformer BiasDropoutFusion BiasSkipLayerNormFusion
    BiasSoftmaxFusion CastChainElimination ClipQuantRewrite DQMatMulNBitsFusion DivMulFusion
    DoubleQDQPairsRemover EliminateSlice EmbedLayerNormFusion ExpandElimination
    FreeDimensionOverrideTransformer FuseReluClip GatherSliceToSplitFusion GatherToSliceFusion
    GemmSumFusion GemmTransposeFusion GqaValueLayoutTransformer GroupQueryAttentionFusion
    GroupQueryAttentionPreNormFusion LabelEncoderFusion MatMulActivationFusion MatMulNBitsFusion
    MatMulNBitsMlpFusion MatMulNBitsQLoRAFusion MatMulNBitsQkvFusion
    MatMul_BatchNormalization_Fusion NoopElimination NotWhereFusion PreShapeNodeElimination
    QDQFinalCleanupTransformer QDQPropagationTransformer ReluQuantRewrite
    SliceConcatToSpaceToDepthFusion SwiGluFusion UnsqueezeElimination WeightBiasQuantization
    WhereDummyDq""")

TRUSTED: dict[str, Callable[[ir.Node], object] | None] = {
    **dict.fromkeys(
        words("""CastElimination CommonSubexpressionElimination ConstantFolding ConstantSharing
            ConvActivationFusion ConvAddActivationFusion ConvAddFusion ConvBNFusion ConvMulFusion
            EliminateDropout EliminateIdentity FuseFp16InitializerToFp32NodeTransformer
            GemmActivationFusion MatMulAddFusion MatMulScaleFusion NchwcTransformer NhwcTransformer
            Pad_Fusion QDQS8ToU8Transformer QDQSelectorActionTransformer TransposeOptimizer
            TransposeOptimizer_CPUExecutionProvider"""),
    ),
    **dict.fromkeys(
        words("LayerNormFusionL1 LayerNormFusionL2 SimplifiedLayerNormFusion"),
        odd_patterns.normalizes_unusually,
    ),
    **dict.fromkeys(
        words("BiasGeluFusion FastGeluFusion GeluFusionL1 GeluFusionL2 QuickGeluFusion"),
        odd_patterns.activates_a_scalar,
    ),
    **dict.fromkeys(
        words("DynamicQuantizeMatMulFusion MatMulIntegerToFloatFusion"),
        odd_patterns.dequantizes_unusually,
    ),
    "SkipLayerNormFusion": odd_patterns.is_unusual_layer_norm,
    "MatmulTransposeFusion": odd_patterns.may_multiply_a_vector,
    "ReshapeFusion": odd_patterns.has_empty_operand,
}
"""Each optimiser, with any test for the nodes that it must not meet."""


def disabled_optimizers(model: ir.Model) -> list[str]:
    """The optimisers to turn off for this model."""
    nodes = list(walk(model.graph))
    failed = {test for test in {*TRUSTED.values()} if test and any(map(test, nodes))}
    return sorted({*UNTRUSTED, *_unknown(), *(name for name in TRUSTED if TRUSTED[name] in failed)})


def _unknown() -> frozenset[str]:
    release = tuple(map(int, import_engine("onnxruntime").__version__.split(".")[:2]))
    return frozenset() if release <= KNOWN_RELEASE else RULE_SETS | (installed() - TRUSTED.keys())


@cache
def installed() -> frozenset[str]:
    """The installed release's optimisers. It names them only in its log, so a child reads that."""
    script = """import sys, onnxruntime as ort
options = ort.SessionOptions()
options.log_severity_level = 0
ort.InferenceSession(sys.stdin.buffer.read(), options, ["CPUExecutionProvider"])"""
    model = probe_model("(float[1] x) => (float[1] y) { y = Neg(x) }")
    command = [sys.executable, "-P", "-c", script]  # -P: import nothing from the current folder.
    child = subprocess.run(command, input=model, capture_output=True)
    log = child.stderr.decode(errors="ignore").replace("\0", "")  # Windows writes it as UTF-16.
    if not (names := frozenset(re.findall(r"GraphTransformer (\w+)", log))):
        raise ModelError("This release of ONNX Runtime does not list its optimisers. Install 1.32.")
    return names
