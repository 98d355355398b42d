"""Checks any function on outputs against NumPy, through a saved file on plain ONNX Runtime."""

import ctypes
import itertools
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tensorwright as tw
from tensorwright import dtypes
from tensorwright.dtypes._lookup import ALL_TYPES

_TEXTS = ["", "a", "b", "ab", "é", "z\u4e2d", "A"]


def members(*families):
    return [dtype for dtype in ALL_TYPES if issubclass(dtype, families)]


INTEGERS = members(dtypes.IntOrUInt)
FLOATS = members(dtypes.DecimalDataType)
SHORT_FLOATS = members(dtypes.BFloat16OrFloat16OrFloat32)
REALS = members(dtypes.RealDataType)
INEXACT = members(dtypes.DecimalDataType, dtypes.ComplexDataType)
NUMBERS = members(dtypes.MathDataType)
TRUTHS = [tw.Boolean, *NUMBERS]
BITS = [tw.Boolean, *INTEGERS]
ORDERED = members(dtypes.RealDataType, dtypes.QuantizedDataType)
SORTABLE = [tw.String, *ORDERED]
ELEMENTS = members(dtypes.ReducibleDataType)


def cases(table):
    """A pytest parameter for each name in `table` and each type in the first item of its row."""
    return [
        pytest.param(name, dtype, id=f"{name}-{dtype}", marks=_marks(dtype, row[0]))
        for name, row in table.items()
        for dtype in row[0]
    ]


def _marks(dtype, accepted):
    """One type of each op is in the default run."""
    quick = next((t for t in (tw.UInt64, tw.Float32) if t in accepted), accepted[0])
    return [] if dtype is quick else [pytest.mark.slow]


def edges(dtype, tame=False):
    """The values of a type where mistakes hide. Tame ones sum and multiply without cancelling."""
    if dtype is tw.String:
        return np.array(_TEXTS, object)
    if dtype is tw.Boolean:
        return np.array([False, True])
    if dtype.is_complex:
        parts = [0, 1, 0.5, 2] if tame else [0, 1, -1, 0.5, -2.5, 7]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype.numpy)
    if dtype._kind == "int":
        low, high, bits = int(dtype.min), int(dtype.max), dtype._bits
        values = {0, 1, 2, 3, 7, -1, -2, -7, 39, bits - 1, bits, bits + 1, 2**24 + 1, 2**31}
        values |= {2**31 - 1, 2**32, 2**53 + 1, -(2**53) - 1, 2**63, low, low + 1, high - 1, high}
        return np.array(sorted(value for value in values if low <= value <= high), dtype.numpy)
    if tame:
        return np.array([0, 0.5, 1, 1.5, 2, 3], dtype.numpy)
    info = ml_dtypes.finfo(dtype.numpy)
    sizes = [0, 1e-4, 0.1, 0.5, 0.999, 1, 1.5, 2, 2.5, 3, 7, 25, 100, np.inf]
    sizes += [float(info.max), float(info.smallest_normal)]
    with np.errstate(all="ignore"):
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype.numpy)


def _random(dtype, shape, tame, rng):
    """Half edge values, and half from the whole of the type or, for floats, from near zero."""
    chosen = rng.choice(edges(dtype, tame), shape)
    if dtype._kind == "int":
        spread = rng.integers(0, 2**64, shape, np.uint64).astype(dtype.numpy)
    elif dtype._kind in ("float", "complex"):
        parts = rng.uniform(0.5 if tame else -4, 2 if tame else 4, (2, *shape))
        spread = np.asarray(parts[0] + 1j * parts[1] if dtype.is_complex else parts[0])
    else:
        return np.asarray(chosen, dtype.numpy)
    return np.where(rng.random(shape) < 0.5, chosen, spread.astype(dtype.numpy)).astype(dtype.numpy)


class Plain:
    """A model, saved, checked and loaded into ONNX Runtime with its default options."""

    def __init__(self, model):
        self.signature = model.signature
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            model.save(path)
            fields = [*self.signature.inputs.values(), *self.signature.outputs.values()]
            if all(field.shape.rank is not None for field in fields):
                onnx.checker.check_model(path, full_check=True)
            self._session = onnxruntime.InferenceSession(path)
        self._is_raw = any(field.dtype.numpy.type.__module__ != "numpy" for field in fields)

    def __call__(self, *arrays):
        feeds = {}
        for field, array in zip(self.signature.inputs.values(), arrays, strict=True):
            array = np.array(array, field.dtype.numpy, order="C")
            feeds[field.name] = (
                np.stack([array.real, array.imag], -1) if field.dtype.is_complex else array
            )
        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        if self._is_raw:
            values = {name: _ort_value(array) for name, array in feeds.items()}
            results = map(_array, self._session.run_with_ort_values(None, values, options))
        else:
            results = self._session.run(None, feeds, options)
        return [
            result.view(field.dtype.numpy)[..., 0] if field.dtype.is_complex else result
            for field, result in zip(self.signature.outputs.values(), results, strict=True)
        ]


def _ort_value(array):
    onnx_type = tw.dtype(array.dtype).onnx_type
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, onnx_type)


def _array(value):
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    return np.frombuffer(raw, dtype).reshape(value.shape())


def _listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def expected_of(reference, arrays):
    """NumPy's answer. 16-bit floats are computed in float32, as the engines may do."""
    halves = [array.dtype for array in arrays if array.dtype.name in ("float16", "bfloat16")]
    wide = [array.astype(np.float32) if array.dtype in halves else array for array in arrays]
    with np.errstate(all="ignore"):
        results = [np.asarray(result) for result in _listed(reference(*wide))]
        return [r.astype(halves[0]) if halves and r.dtype == np.float32 else r for r in results]


def assert_same(actual, expected, ulps=0, floor=0.0, context=()):
    """Equal types and shapes, and equal values but for `ulps` of rounding and `floor` of error."""
    expected = expected.astype(object) if expected.dtype.kind == "U" else expected
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if tw.dtype(actual.dtype if actual.dtype != object else "string")._kind in ("float", "complex"):
        info = ml_dtypes.finfo(actual.dtype)
        slack = max(floor, float(info.smallest_normal) * 4) if ulps else 0
        rounding = float(info.eps) * min(ulps, 2 if actual.itemsize == 2 else ulps)
        with np.errstate(all="ignore"):
            a, b = (x.astype(complex if x.dtype.kind == "c" else float) for x in (actual, expected))
            close = np.isclose(a, b, rounding, slack, equal_nan=True)
    else:
        close = np.asarray(actual == expected)
    if not close.all():
        shown = [x[~close][:6] if x.shape == close.shape else x for x in context]
        raise AssertionError(f"got {actual[~close][:6]}, not {expected[~close][:6]}, on {shown}")


def _assert_inferred(outputs, results, sizes):
    for output, result in zip(outputs, results, strict=True):
        assert output.dtype.numpy == result.dtype
        if output.rank is not None:
            inferred = [sizes[dim] if isinstance(dim, str) else dim for dim in output.shape]
            assert tw.Shape(inferred).is_compatible_with(result.shape), (output, result.shape)


def check(fn, reference, *operands, ulps=0, floor=0.0, tame=False, valid=None, least=0, wide=True):
    """Check `fn` on operands given as (dtype, shape), whose named sizes vary from `least` up.

    It is checked with those names, with every size fixed, and folded on constants. The inferred
    types and shapes must match too. `valid` turns any operands into ones that NumPy defines.
    Vectors named "all" get every combination of edge values.
    """
    names = sorted({dim for _, shape in operands for dim in shape if isinstance(dim, str)})

    def compiled(shapes):
        with tw.Graph():
            inputs = [tw.placeholder(t, s) for (t, _), s in zip(operands, shapes, strict=True)]
            outputs = _listed(fn(*inputs))
        named = (
            {f"{p}{at}": x for at, x in enumerate(xs)} for p, xs in [("x", inputs), ("y", outputs)]
        )
        return outputs, Plain(tw.Model._exported(*named, None, None))

    def compare(outputs, plain, arrays, sizes, fold=True):
        arrays = _listed(valid(*arrays)) if valid else arrays
        with np.errstate(all="ignore"):
            expected = expected_of(reference, arrays) if wide else _listed(reference(*arrays))
        runs = [plain(*arrays)]
        _assert_inferred(outputs, runs[0], sizes)
        if fold:
            folded = _listed(
                fn(*(tw.constant(a, t) for a, (t, _) in zip(arrays, operands, strict=True)))
            )
            if all(output._is_folded for output in folded):
                runs.append([value.numpy() for value in tw.evaluate(folded)])
        for results in runs:
            for actual, wanted in zip(results, expected, strict=True):
                assert_same(actual, np.asarray(wanted), ulps, floor, arrays)

    def drawn(sizes, seed):
        rng = np.random.default_rng(seed)
        return [_random(t, [sizes.get(d, d) for d in shape], tame, rng) for t, shape in operands]

    general = compiled([shape for _, shape in operands])
    if names == ["all"]:
        grids = np.meshgrid(*(edges(dtype, tame) for dtype, _ in operands))
        compare(*general, [grid.ravel() for grid in grids], {"all": grids[0].size})
    else:
        sizes = {name: 3 + at for at, name in enumerate(names)}
        arrays = drawn(sizes, 0)
        compare(*compiled([array.shape for array in arrays]), arrays, sizes)

    size = st.just(64) if names == ["all"] else st.integers(least, 5)

    @settings(
        max_examples=2 if names == ["all"] else 2 + 3 * min(len(names), 2), phases=[Phase.generate]
    )
    @given(st.fixed_dictionaries(dict.fromkeys(names, size)), st.integers(0, 2**32))
    def on_random_data(sizes, seed):
        compare(*general, drawn(sizes, seed), sizes)

    on_random_data()


def assert_refuses_the_rest(fn, accepted, *shapes):
    """Every type outside `accepted` raises when the op is built."""
    for dtype in set(ALL_TYPES) - {*accepted, tw.Map}:
        is_scalar = dtype in (tw.Resource, tw.Variant)
        operands = [tw.placeholder(dtype, () if is_scalar else shape) for shape in shapes]
        with pytest.raises(tw.DTypeError):
            fn(*operands)
