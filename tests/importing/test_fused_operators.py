"""ONNX Runtime's own operators, whose kernels are their only definition."""

import numpy as np
import pytest

from tests.support.importing import assert_close, interpreted, on_bare_onnxruntime
from tests.support.models import parse

_RANDOM = np.random.default_rng(0)


def floats(*shape):
    return _RANDOM.standard_normal(shape, np.float32)


X, ROW, PAST = floats(2, 3, 32), floats(32), floats(2, 2, 4, 16)
MASK = np.int32([[1, 1, 1], [1, 1, 0]])
ANGLES = floats(9, 8)
TABLES = [np.cos(ANGLES), np.sin(ANGLES)]
PACKED = [X, floats(32, 96) / 6, floats(96)]
GROUPED = [floats(2, 1, 64), X[:, :1], -X[:, :1], PAST, -PAST, np.int32([4, 4]), np.int32(5)]
CASES = [
    ("Gelu", [X], 1),
    ("BiasGelu", [X, ROW], 1),
    ("FastGelu", [X, ROW], 1),
    ("QuickGelu<alpha=1.5>", [X], 1),
    ("SkipLayerNormalization<epsilon=0.01>", [X, X[::-1], ROW, -ROW, ROW * ROW], 1),
    ("SkipSimplifiedLayerNormalization", [X, X[::-1], ROW, -ROW], 1),
    ("EmbedLayerNormalization", [MASK * 2, MASK, X[0], X[1], X[0], ROW, -ROW, MASK], 2),
    ("Attention<num_heads=2>", [*PACKED, MASK], 1),
    ("Attention<num_heads=2, scale=0.1>", [*PACKED, np.int32([3, 1])], 1),
    ("Attention<num_heads=2, unidirectional=1>", [*PACKED, None, np.stack([PAST, -PAST])], 2),
    ("Attention<num_heads=2>", [*PACKED, None, None, floats(2, 2, 3, 3)], 1),
    ("MultiHeadAttention<num_heads=2>", [X, -X, X * X, floats(96), MASK], 1),
    ("MultiHeadAttention<num_heads=2, unidirectional=1>", [X, -X, X, *[None] * 3, PAST, PAST], 3),
    ("GroupQueryAttention<num_heads=4, kv_num_heads=2>", GROUPED, 3),
    ("GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>", [*GROUPED, *TABLES], 3),
    ("GroupQueryAttention<num_heads=4, kv_num_heads=2, local_window_size=2>", GROUPED, 3),
    ("RotaryEmbedding", [PAST, np.int64([[0, 1, 2, 3], [5, 6, 7, 8]]), *TABLES], 1),
    ("RotaryEmbedding<interleaved=1>", [X, np.int64([2]), *TABLES], 1),
]


@pytest.mark.parametrize(("operator", "operands", "count"), CASES, ids=[c[0] for c in CASES])
def test_the_rule_agrees_with_the_kernel(operator, operands, count):
    names = ["" if x is None else f"x{at}" for at, x in enumerate(operands)]
    feeds = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    inputs = [
        f"{x.dtype.name.replace('float32', 'float')}{list(x.shape) or ''} {name}"
        for name, x in feeds.items()
    ]
    results = [f"y{at}" for at in range(count)]
    types = ["float", "int32"] if operator.startswith("Embed") else ["float"] * count
    model = parse(
        f"""({", ".join(inputs)}) => ({", ".join(map("{}[] {}".format, types, results))}) {{
            {", ".join(results)} = com.microsoft.{operator}({", ".join(names)}) }}""",
        imports=', "com.microsoft": 1',
    )
    assert_close(interpreted(model, feeds, may_assume=True), on_bare_onnxruntime(model, feeds))
