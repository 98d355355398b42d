import inspect
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest

import tensorwright as tw
from tensorwright import dtypes
from tensorwright.dtypes._lookup import ALL_TYPES

SIGNED = {"int8", "int16", "int32", "int64"}
UNSIGNED = {f"u{name}" for name in SIGNED}
FLOATS = {"float16", "bfloat16", "float32", "float64"}
COMPLEX = {"complex64", "complex128"}
QUANTIZED = {"qint8", "qint16", "qint32", "quint8", "quint16"}
MATH = SIGNED | UNSIGNED | FLOATS | COMPLEX
FAMILIES = {
    "ReducibleDataType": MATH | QUANTIZED | {"string", "bool"},
    "NumericDataType": MATH | QUANTIZED,
    "QuantizedDataType": QUANTIZED,
    "NonQuantizedDataType": MATH,
    "MathDataType": MATH,
    "ComplexDataType": COMPLEX,
    "RealDataType": MATH - COMPLEX,
    "IntOrUInt": SIGNED | UNSIGNED,
    "DecimalDataType": FLOATS,
    **{
        name: set(name.lower().split("or"))
        for name in (
            "Int32OrInt64OrFloat16OrFloat32OrFloat64",
            "Int32OrInt64OrFloat32OrFloat64",
            "UInt8OrInt32OrInt64",
            "Int32OrInt64",
            "BFloat16OrFloat32OrFloat64",
            "BFloat16OrFloat16OrFloat32",
            "Float16OrFloat32OrFloat64",
            "Float32OrFloat64",
        )
    },
}


@pytest.mark.parametrize(("family", "members"), FAMILIES.items())
def test_a_family_has_exactly_its_members(family, members):
    assert {t.name for t in ALL_TYPES if issubclass(t, getattr(dtypes, family))} == members


@pytest.mark.parametrize(
    ("predicate", "members"),
    {
        "is_boolean": {"bool"},
        "is_complex": COMPLEX,
        "is_floating_point": FLOATS,
        "is_integer": SIGNED | UNSIGNED,
        "is_numeric": MATH | QUANTIZED,
        "is_quantized": QUANTIZED,
        "is_unsigned": UNSIGNED,
    }.items(),
)
def test_predicates(predicate, members):
    assert {t.name for t in ALL_TYPES if getattr(t, predicate)} == members


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_a_type_is_found_by_its_name_and_agrees_with_numpy_and_onnx(dtype):
    assert tw.dtype(str(dtype)) is dtype is getattr(tw, dtype.__name__)
    assert pickle.loads(pickle.dumps(dtype)) is dtype
    if dtype.onnx_type:
        assert onnx.helper.tensor_dtype_to_np_dtype(dtype.onnx_type) == dtype.numpy
    if dtype.byte_size is None:
        assert dtype.name in ("string", "resource", "variant", "map")
    else:
        assert dtype.byte_size == dtype.numpy.itemsize
        assert dtype.one == 1 and isinstance(dtype.one, dtype.scalar_type)
        assert dtype.is_quantized or tw.dtype(dtype.numpy.newbyteorder()) is dtype


def test_every_onnx_type_is_covered():
    numbers = set(onnx.TensorProto.DataType.values()) - {0}
    assert {t.onnx_type for t in ALL_TYPES} - {None} == numbers


@pytest.mark.parametrize(
    ("dtype", "lowest", "highest"),
    [
        (tw.UInt32, 0, 2**32 - 1),
        (tw.UInt64, 0, 2**64 - 1),
        (tw.Int64, -(2**63), 2**63 - 1),
        (tw.QInt8, -128, 127),
        (tw.Int4, -8, 7),
        (tw.Float16, -65504, 65504),
        (tw.BFloat16, -3.3895313892515355e38, 3.3895313892515355e38),
    ],
)
def test_limits(dtype, lowest, highest):
    assert (dtype.min.item(), dtype.max.item()) == (lowest, highest)


def test_members_that_the_originals_got_wrong():
    assert (tw.UInt32.proto_type, tw.UInt64.proto_type) == (22, 23)
    assert (tw.Complex64.real, tw.Complex128.real, tw.Int8.real) == (
        tw.Float32,
        tw.Float64,
        tw.Int8,
    )
    assert (tw.Complex64.zero, tw.UInt64.zero, tw.String.zero, tw.Boolean.zero) == (0, 0, "", False)
    with pytest.raises(tw.DTypeError, match="complex64 has no max"):
        _ = tw.Complex64.max
    assert not hasattr(tw.String, "max")
    assert dict(inspect.getmembers(tw.Boolean))["one"]


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        (tw.UInt8, 257, 1),
        (tw.UInt64, -1, 2**64 - 1),
        (tw.Int32, -2.9, -2),
        (tw.QInt8, 200, -56),
        (tw.Boolean, 0.5, True),
        (tw.BFloat16, 1.005859375, 1.0078125),
        (tw.Float16, 1e6, np.inf),
        (tw.Float32, 1 + 2j, 1),
        (tw.Complex128, 3, 3 + 0j),
        (tw.Int64, "9007199254740993", 2**53 + 1),
        (tw.String, 12, "12"),
    ],
)
def test_cast_narrows(dtype, value, expected):
    result = dtype.cast(value)
    assert result == expected and isinstance(result, dtype.scalar_type)


def test_lookup_by_numpy_type():
    assert tw.dtype(ml_dtypes.bfloat16) is tw.BFloat16
    assert tw.dtype(np.longlong) is tw.Int64
    assert tw.dtype(np.dtype("U3")) is tw.String


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("flaot32", "Did you mean 'float32'"),
        ("float", "does not say its width"),
        (dtypes.IntOrUInt, "is a family"),
        (np.dtype("datetime64[s]"), "has no data type"),
        (float, "such as tw.Float32"),
    ],
)
def test_lookup_refuses(spec, message):
    with pytest.raises(tw.DTypeError, match=message):
        tw.dtype(spec)
