"""Facts about ONNX's operators that hold on every engine. An engine's own rules stay with it."""


def words(text: str) -> frozenset[str]:
    """The set of the names in `text`."""
    return frozenset(text.split())


MATRIX_PRODUCTS = words("MatMul Gemm MatMulInteger QLinearMatMul")

INTEGER_CONVOLUTIONS = words("ConvInteger QLinearConv")

HEAVY = (
    MATRIX_PRODUCTS
    | INTEGER_CONVOLUTIONS
    | words("Conv ConvTranspose Einsum Attention LSTM GRU RNN")
)
"""Operators that do many operations for each element that they read."""

EPILOGUES = words("Cast Mul Add Relu LeakyRelu PRelu Clip HardSigmoid HardSwish Sigmoid Tanh Gelu")
"""What can be applied to a heavy operator's result as it is stored."""

RESHAPES = words("Identity Reshape Flatten Squeeze Unsqueeze")
"""Operators whose result holds its first operand's elements, in the same order."""

SHAPE_READERS = words("Shape Size")
"""Operators whose result depends on their operand's shape, and not on its elements."""

RANDOM = words(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial Dropout"
)
"""Operators that may draw random numbers. Dropout does so only in training mode."""

SIZING_OPERANDS: dict[str, slice] = {
    **dict.fromkeys(
        words("""BlackmanWindow ConstantOfShape HammingWindow HannWindow ImageDecoder
            MelWeightMatrix NonMaxSuppression NonZero Range RoiAlign Unique"""),
        slice(None),
    ),
    **dict.fromkeys(
        words("""AffineGrid CenterCropPad Col2Im Compress DFT Expand MaxUnpool Pad ReduceL1
            ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
            ReduceSum ReduceSumSquare Reshape Resize STFT Slice Split Squeeze Tile TopK Unsqueeze
            Upsample"""),
        slice(1, None),
    ),
    "OneHot": slice(1, 2),
}
"""For each operator, the operands whose elements set the size of a result."""

SUMS = words("""ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp
    GlobalAveragePool GlobalLpPool CumSum""")
"""Operators that are a sum over some axes."""

NORMALIZATIONS = words("""BatchNormalization GroupNormalization InstanceNormalization LRN
    LayerNormalization LpNormalization MeanVarianceNormalization RMSNormalization""")
