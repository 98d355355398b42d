"""ONNX Runtime's own operators, whose kernels are their only definition.

Each rule is swept over its attributes and optional operands, with seeded random cases. A rule
may decline a case, which leaves the node to ONNX Runtime, but it may not give another answer.
"""

import numpy as np
import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as bare

import tensorwright as tw
from tensorwright._convert.importing.node import RULES
from tests.support.importing import assert_close, interpreted, on_bare_onnxruntime

CASES_EACH = 60


class Draw:
    """Random sizes, operands and attributes."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.batch, self.tokens, self.heads = (self.one_of(1, 2, 3) for _ in range(3))

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, *choices):
        return self.one_of(None, self.one_of(*choices))

    def floats(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def ints(self, stop, *shape, dtype=np.int32):
        return self.random.integers(0, stop, shape).astype(dtype)

    def mask(self, keys):
        batch, tokens = self.batch, self.tokens
        lengths, ends = self.ints(keys + 1, batch), np.full(batch, keys, np.int32)
        return self.maybe(
            lengths,
            np.concatenate([ends, lengths]),
            self.ints(2, batch, keys),
            self.ints(4, batch, keys) - 1,
            self.ints(2, batch, 1),
            self.ints(2, batch, tokens, keys),
        )

    def score_bias(self, keys):
        leading = self.one_of(1, self.batch), self.one_of(1, self.heads)
        return self.maybe(self.floats(*leading, self.tokens, keys))

    def attention_attributes(self):
        return {
            "num_heads": self.heads,
            "unidirectional": self.maybe(0, 1, 1),
            "scale": self.maybe(0.0, 0.7),
            "mask_filter_value": self.maybe(-2.0, -3e38),
        }

    def tables(self, pairs):
        angles = self.floats(12, pairs)
        return np.cos(angles), np.sin(angles)


def activation(draw, operator):
    bias = {"BiasGelu": draw.floats(5), "FastGelu": draw.maybe(draw.floats(5))}.get(operator)
    alpha = draw.maybe(1.0, -0.5) if operator == "QuickGelu" else None
    return [draw.floats(draw.batch, 5) * 4, bias], {"alpha": alpha}, 1


def skip_normalization(draw, operator):
    x = draw.floats(*draw.one_of((draw.batch, draw.tokens), (draw.tokens,)), 8)
    skip = draw.floats(*draw.one_of(x.shape, (1, *x.shape[1:]), x.shape[-2:]))
    optional = [draw.maybe(draw.floats(8)) for _ in range(1 if "Simplified" in operator else 2)]
    outputs = draw.one_of(1, 1, 3, [0, 3])
    return [x, skip, draw.floats(8), *optional], {"epsilon": draw.maybe(0.5)}, outputs


def embedding(draw, operator):
    shape, has_segments = (draw.batch, draw.tokens), draw.one_of(True, False)
    operands = [
        draw.ints(5, *shape),
        draw.ints(2, *shape) if has_segments else None,
        draw.floats(5, 8),
        draw.floats(4, 8),
        draw.floats(2, 8) if has_segments else None,
        draw.floats(8),
        draw.floats(8),
        draw.maybe(draw.ints(2, *shape), draw.ints(3, *shape)),
        draw.maybe(draw.ints(4, *shape), draw.ints(4, 1, draw.tokens)),
    ]
    attributes = {"epsilon": draw.maybe(0.5), "mask_index_type": draw.maybe(0, 1)}
    return operands, attributes, draw.one_of(1, 2, 2, 3, 3)


def packed_attention(draw, operator):
    width, past = 4 * draw.heads, draw.one_of(None, None, 0, 2)
    widths = [width, width, width if past is not None else draw.one_of(width, 2 * width)]
    keys = draw.tokens + (past or 0)
    operands = [
        draw.floats(draw.batch, draw.tokens, 6),
        draw.floats(6, sum(widths)) / 2,
        draw.floats(sum(widths)),
        draw.mask(keys),
        None if past is None else draw.floats(2, draw.batch, draw.heads, past, 4),
        draw.score_bias(keys) if past is None else None,
    ]
    stated = widths if widths[2] != width else draw.maybe(widths)
    attributes = draw.attention_attributes() | {"qkv_hidden_sizes": stated}
    return operands, attributes, 2 if past is not None else 1


def multi_head_attention(draw, operator):
    batch, width, past = draw.batch, 4 * draw.heads, draw.one_of(None, None, 0, 2)
    keys, value_width = draw.one_of(draw.tokens, 1, 2, 5), draw.one_of(width, width, 2 * width)
    sizes = (4, value_width // draw.heads)
    operands = [
        draw.floats(batch, draw.tokens, width),
        draw.floats(batch, keys, width),
        draw.floats(batch, keys, value_width),
        draw.maybe(draw.floats(2 * width + value_width)),
        draw.mask(keys + (past or 0)),
        draw.score_bias(keys + (past or 0)),
        *(None if past is None else draw.floats(batch, draw.heads, past, n) for n in sizes),
    ]
    return operands, draw.attention_attributes(), 3 if past is not None else draw.one_of(1, 3)


def grouped_attention(draw, operator):
    past, shared = draw.one_of(None, 0, 3), draw.one_of(1, 2)
    batch, tokens, heads = 1 if past and draw.tokens > 1 else draw.batch, draw.tokens, shared * 2
    total, rotates = tokens + (past or 0), draw.maybe(0, 1, 1)
    parts = [draw.floats(batch, tokens, count * 32) for count in (heads, shared, shared)]
    operands = [
        *draw.one_of(parts, [np.concatenate(parts, -1), None, None]),
        *(None if past is None else draw.floats(batch, shared, past, 32) for _ in range(2)),
        np.full(batch, total - draw.one_of(1, 1, 1, min(2, total)), np.int32),
        np.int32(total),
        *(draw.tables(draw.one_of(8, 16)) if rotates else ()),
    ]
    attributes = {
        "num_heads": heads,
        "kv_num_heads": shared,
        "do_rotary": rotates,
        "rotary_interleaved": draw.maybe(0, 1),
        "scale": draw.maybe(0.0, 0.3),
        "softcap": draw.maybe(0.0, 1.5),
        "local_window_size": draw.maybe(-1, 0, 1, 2),
    }
    return operands, attributes, 3


def rotation(draw, operator):
    batch, tokens, heads = draw.batch, draw.tokens, draw.heads
    rotated = draw.maybe(0, 4, 8)
    operands = [
        draw.floats(*draw.one_of((batch, tokens, heads * 8), (batch, heads, tokens, 8))),
        draw.one_of(np.int64([2]), np.int64(2), draw.ints(12, batch, tokens, dtype=np.int64)),
        *draw.tables(draw.one_of(4, 4, 2)),
    ]
    attributes = {
        "num_heads": heads if rotated else draw.maybe(0, heads),
        "rotary_embedding_dim": rotated,
        "interleaved": draw.maybe(0, 1),
    }
    return operands, attributes, 1


def product(draw, operator):
    leading = draw.one_of((), (3,), (3, 3))
    shapes = (*leading, 3, 3), (*leading, 3, 3), (3, 3), (3,)
    operands = [draw.floats(*draw.one_of(*shapes)) for _ in range(2)]
    flags = {name: draw.maybe(0, 1, 1) for name in ("transA", "transB")}
    flags |= {name: draw.maybe(0, 0, 0, 1) for name in ("transBatchA", "transBatchB")}
    return operands, flags | {"alpha": draw.maybe(0.5)}, 1


def _byte_weights(draw, inputs, outputs):
    """Weights, their scale and their zero point. They are small, since the kernel may saturate."""
    each, dtype = draw.one_of((), (1,), (outputs,)), draw.one_of(np.int8, np.uint8)
    zero = draw.maybe(draw.ints(60, *each, dtype=dtype))
    return draw.ints(60, inputs, outputs, dtype=dtype), np.abs(draw.floats(*each)) / 200, zero


def byte_product(draw, operator):
    shape, bias = (draw.batch, draw.tokens, 8), draw.maybe(draw.floats(5))
    weights, scale, zero = _byte_weights(draw, 8, 5)
    if operator == "DynamicQuantizeMatMul":
        return [draw.floats(*shape), weights, scale, zero, bias], {}, 1
    x, x_zero = draw.ints(256, *shape, dtype=np.uint8), draw.maybe(np.uint8(100))
    return [x, weights, np.float32(0.1), scale, x_zero, zero, bias], {}, 1


def byte_attention(draw, operator):
    width, x = 4 * draw.heads, draw.ints(256, draw.batch, draw.tokens, 8, dtype=np.uint8)
    weights, scale, zero = _byte_weights(draw, 8, 3 * width)
    mask = draw.maybe(draw.ints(2, draw.batch, draw.tokens) | np.int32(np.arange(draw.tokens) == 0))
    scales = np.float32(0.01), scale
    operands = [x, weights, draw.floats(3 * width), *scales, mask, draw.maybe(np.uint8(99)), zero]
    return operands, draw.attention_attributes(), 1


def block_product(draw, operator):
    bits, block, inputs = draw.one_of(2, 4, 8), draw.one_of(16, 32), draw.one_of(32, 40, 96)
    count = -(-inputs // block)
    values = draw.ints(256, 5, count, block * bits // 8, dtype=np.uint8)
    zeros = draw.maybe(
        draw.ints(256, 5, -(-count * bits // 8), dtype=np.uint8), draw.floats(5, count)
    )
    x, bias = draw.floats(draw.batch, draw.tokens, inputs), draw.maybe(draw.floats(5))
    attributes = {"K": inputs, "N": 5, "bits": bits, "block_size": block}
    return [x, values, draw.floats(5, count), zeros, None, bias], attributes, 1


def block_lookup(draw, operator):
    bits, count = draw.one_of(4, 8), draw.one_of(1, 2, 3, 4)
    table = draw.ints(256, 9, count * 2 * bits, dtype=np.uint8)
    zeros = draw.maybe(draw.ints(256, 9, -(-count * bits // 8), dtype=np.uint8))
    ids = draw.ints(18, draw.batch, draw.tokens, dtype=np.int64) - 9
    return [table, ids, draw.floats(9, count), zeros], {"bits": bits, "block_size": 16}, 1


def on_bytes(draw, operator):
    dtype = draw.one_of(np.uint8, np.int8)

    def steps(*shape):
        scale = np.float32(draw.random.uniform(0.01, 0.05))
        return [draw.ints(256, *shape).astype(dtype), scale, draw.ints(256).astype(dtype)]

    shape, attributes = (draw.batch, draw.heads, 5, 4), {}
    x, result = steps(*shape), steps()[1:]
    if operator == "QLinearConcat":
        return [*result, *x, *steps(*shape)], {"axis": draw.one_of(0, 1, -1)}, 1
    if operator in ("QLinearAdd", "QLinearMul"):
        x += steps(*draw.one_of(shape, (4,), (draw.heads, 1, 1)))
    elif operator == "QLinearSoftmax":
        attributes = {"axis": draw.one_of(1, 2, -1), "opset": draw.one_of(11, 13)}
        result = [np.float32(1 / draw.one_of(255, 256)), dtype(np.iinfo(dtype).min)]
    elif operator == "QLinearLeakyRelu":
        attributes = {"alpha": draw.maybe(0.3)}
    elif operator == "QLinearAveragePool":
        attributes = {name: draw.maybe(0, 1) for name in ("ceil_mode", "count_include_pad")}
        attributes |= {"kernel_shape": [3, 2], "strides": draw.one_of([1, 1], [2, 3])}
        attributes |= draw.one_of({}, {"pads": [1, 0, 1, 1]}, {"auto_pad": "SAME_UPPER"})
    elif operator == "QLinearGlobalAveragePool":
        attributes["channels_last"] = draw.maybe(0, 0, 1)
    return [*x, *result], attributes, 1


def byte_gemm(draw, operator):
    """Both operands are uint8, since without VNNI the kernel saturates on int8 weights."""
    turns, columns = [draw.maybe(0, 1) for _ in "AB"], draw.one_of((), (4,))
    a, b = draw.ints(256, draw.batch, 6, dtype=np.uint8), draw.ints(256, 6, 4, dtype=np.uint8)
    a, b = (x.T.copy() if turn else x for x, turn in zip((a, b), turns, strict=True))
    scales = np.float32(draw.random.uniform(0.01, 0.05, columns))
    operands = [a, np.float32(0.02), np.uint8(99), b, scales, draw.ints(256, *columns, dtype="u1")]
    operands += [draw.maybe(draw.ints(999, 4)), *draw.one_of([], [np.float32(0.3), np.uint8(120)])]
    return operands, {"transA": turns[0], "transB": turns[1], "alpha": draw.maybe(0.5)}, 1


ON_BYTES = "Add Mul Concat Sigmoid LeakyRelu Softmax AveragePool GlobalAveragePool"
MAKERS = {
    **{f"QLinear{name}": on_bytes for name in ON_BYTES.split()},
    "QGemm": byte_gemm,
    **dict.fromkeys(["DynamicQuantizeMatMul", "MatMulIntegerToFloat"], byte_product),
    "QAttention": byte_attention,
    "MatMulNBits": block_product,
    "GatherBlockQuantized": block_lookup,
    **dict.fromkeys(["Gelu", "BiasGelu", "FastGelu", "QuickGelu"], activation),
    "SkipLayerNormalization": skip_normalization,
    "SkipSimplifiedLayerNormalization": skip_normalization,
    "EmbedLayerNormalization": embedding,
    "Attention": packed_attention,
    "MultiHeadAttention": multi_head_attention,
    "GroupQueryAttention": grouped_attention,
    "RotaryEmbedding": rotation,
    "FusedMatMul": product,
}


def case(operator, seed):
    """A model of one node, and its feeds."""
    operands, attributes, outputs = MAKERS[operator](Draw(seed), operator)
    while operands[-1] is None:
        operands.pop()
    feeds = {f"x{at}": np.asarray(x) for at, x in enumerate(operands) if x is not None}
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    helper = onnx.helper
    node = helper.make_node(
        operator,
        [f"x{at}" if f"x{at}" in feeds else "" for at in range(len(operands))],
        [f"y{at}" if at in wanted else "" for at in range(max(wanted) + 1)],
        domain="com.microsoft",
        **attributes,
    )
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    types = {1: onnx.TensorProto.INT32} if operator.startswith("Embed") else {}
    if operator.startswith("QLinear") or (operator == "QGemm" and len(operands) == 9):
        types = {0: helper.np_dtype_to_tensor_dtype(operands[-1].dtype)}
    results = [
        helper.make_tensor_value_info(f"y{at}", types.get(at, onnx.TensorProto.FLOAT), None)
        for at in wanted
    ]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "case", inputs, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def test_every_rule_is_swept():
    prefix = "com.microsoft."
    assert {name.removeprefix(prefix) for name in RULES if name.startswith(prefix)} == {*MAKERS}


@pytest.mark.parametrize("operator", MAKERS)
def test_the_rule_agrees_with_the_kernel(operator):
    _sweep(operator, range(CASES_EACH))


@pytest.mark.slow
@pytest.mark.parametrize("operator", [name for name in MAKERS if "Gelu" not in name])
def test_the_rule_agrees_with_the_kernel_on_many_cases(operator):
    _sweep(operator, range(CASES_EACH, 8 * CASES_EACH))


def _assert_alike(got, wanted):
    """A value that is quantised again may land on the next step, though seldom."""
    if (y := wanted.get("y0")) is None or y.itemsize > 1:
        assert_close(got, wanted)
        return
    assert (got["y0"].dtype, got["y0"].shape) == (y.dtype, y.shape)
    gaps = abs(got["y0"].astype(int) - y)
    assert gaps.max() <= 1 and gaps.sum() <= 1 + y.size / 20


def _sweep(operator, seeds):
    compared = 0
    for seed in seeds:
        model, feeds = case(operator, seed)
        try:
            wanted = on_bare_onnxruntime(model, feeds)
            got = interpreted(model, feeds, may_assume=True)
        except (bare.Fail, bare.InvalidArgument, bare.NotImplemented, tw.RunError):
            continue
        try:
            _assert_alike(got, wanted)
        except AssertionError as error:
            shapes = {name: x.shape for name, x in feeds.items()}
            pytest.fail(f"{seed}: {onnx.printer.to_text(model.graph.node[0])} {shapes} {error}")
        compared += 1
    assert compared > len(seeds) / 3
