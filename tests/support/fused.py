"""Build ONNX graphs beside their NumPy answers, and run them on the fused engine alone."""

import math
import platform
import re
from dataclasses import dataclass
from unittest.mock import patch

import ml_dtypes
import numpy as np
import onnx_ir as ir

import tensorwright as tw
from tensorwright._compiler.llvm import jit
from tensorwright._planning import routing

BOOL = np.dtype(bool)
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
TYPES = [BOOL, *INTEGERS, *FLOATS]


def named_session(model):
    return tw.Session(model, "fused", threads=1)


def forced_session(model):
    """An "auto" session whose first plan has every element-wise region, even if none pays."""
    with patch.object(routing, "CUT_COST", -math.inf):
        return tw.Session(model, threads=1)


def older_processors():
    """Lesser instruction sets that this machine can also run."""
    host = jit.host()
    if platform.machine() not in ("x86_64", "AMD64"):
        return []
    older = [host._replace(name="x86-64-v2", features="")]
    if "+avx512f" in host.features:
        older.append(host._replace(name="x86-64-v3", features="+f16c,+avx2,+fma"))
    return older


@dataclass
class Known:
    """A value in the graph, and what it should hold."""

    value: ir.Value
    array: np.ndarray


class Sketch:
    """A graph whose inputs are declared at their feeds' sizes, or with a symbol for each size."""

    def __init__(self, opset=28, *, opens_sizes=True):
        self._opens_sizes = opens_sizes
        self.graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name="sketch")
        self.feeds = {}
        self._count = 0

    def feed(self, array):
        known = self._known(array)
        is_open = self._opens_sizes
        known.value.shape = ir.Shape([f"n{n}" if is_open and n > 1 else n for n in array.shape])
        self.graph.inputs.append(known.value)
        self.feeds[known.value.name] = array
        return known

    def constant(self, data, dtype=np.int64):
        known = self._known(np.asarray(data, dtype))
        known.value.const_value = ir.tensor(known.array, name=known.value.name)
        self.graph.register_initializer(known.value)
        return known

    def op(self, op_type, inputs, expected, **attributes):
        """Add a node that should give `expected`, which is a list if it has several outputs."""
        several = isinstance(expected, list)
        results = [self._known(np.asarray(x)) for x in (expected if several else [expected])]
        values = [known and known.value for known in inputs]
        outputs = [known.value for known in results]
        self.graph.append(ir.node(op_type, values, attributes, outputs=outputs))
        return results if several else results[0]

    def session(self, outputs, threads=1):
        self.graph.outputs[:] = [known.value for known in outputs]
        model = ir.to_proto(ir.Model(self.graph, ir_version=11))
        return tw.Session(model, "fused", threads=threads)

    def run(self, outputs, threads=1):
        with self.session(outputs, threads) as session:
            return results_of(session, self.feeds, outputs)

    def check(self, outputs, threads=1):
        """Assert that the engine gives each output's array, bit for bit."""
        for known, result in zip(outputs, self.run(outputs, threads), strict=True):
            assert_same(result, known.array, str(known.value.producer()))

    def _known(self, array):
        self._count += 1
        kind = ir.TensorType(ir.DataType.from_numpy(array.dtype))
        return Known(ir.Value(name=f"v{self._count}", type=kind), array)


def results_of(session, feeds, outputs):
    results = session.run(feeds)
    return [results[known.value.name].numpy() for known in outputs]


def steps(session):
    """How many kernels each compiled region runs."""
    return [int(count) for count in re.findall(r"compiled: (\d+) step", session.explain())]


def assert_same(result, expected, message=""):
    """Equal in type, shape and bits, except that any NaN stands for any other."""
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), message
    bits = f"u{result.dtype.itemsize}"
    with np.errstate(all="ignore"):
        same = (result.view(bits) == expected.view(bits)) | (
            (result != result) & (expected != expected)
        )
    assert same.all(), f"{message}\ngot {result[~same][:5]}, expected {expected[~same][:5]}"


def edge_values(dtype):
    """The values at which arithmetic on `dtype` goes wrong."""
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in INTEGERS:
        low, high, width = np.iinfo(dtype).min, np.iinfo(dtype).max, dtype.itemsize * 8
        near = [0, 1, 2, 3, 7, 41, width - 1, width, 2**24 + 1, 2**31, 2**53 + 1, high // 2 + 1]
        values = {low, low + 1, high - 1, high, *near, *(-x for x in near)}
        return np.array(sorted(x for x in values if low <= x <= high), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 41, 1 + float(info.eps), 1000.25, np.inf, np.nan]
    sizes += [float(x) for x in (info.max, info.smallest_normal, info.smallest_subnormal)]
    return np.array(sizes + [-x for x in sizes]).astype(dtype)


def sample(random, dtype, shape):
    """Ordinary values with edge values among them."""
    if dtype in INTEGERS:
        plain = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    else:
        plain = np.asarray(random.normal(size=shape) * 10).astype(dtype)
    edges = random.choice(edge_values(dtype), shape)
    return np.where(random.random(shape) < (1 if dtype == BOOL else 0.2), edges, plain)


def awkward(random, array):
    """The same values, read-only, and laid out in memory in some unusual way."""
    way = random.integers(6) if array.ndim and array.size else 0
    if way == 1:
        array = np.asfortranarray(array)
    elif way == 2:
        array = np.flip(np.flip(array).copy())
    elif way == 3:
        step = int(random.integers(2, 7))
        array = np.repeat(array, step, axis=-1)[..., ::step]
    elif way == 4:
        array = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    array = array.view()
    array.flags.writeable = False
    return array
