import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorwright as tw
from tensorwright.dtypes._lookup import ALL_TYPES


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_every_type_has_a_class_that_is_its_factory(dtype):
    scalar = dtype in (tw.Variant, tw.Resource)
    field = tw.Field("x", dtype, () if scalar else (2, 3))
    made = tw.Signature([field], []).example()["x"]
    assert made.factory is getattr(tw, f"{dtype.__name__}Tensor")
    assert (made.dtype, made.shape) == (dtype, field.shape)
    assert made.factory.create(made) == made
    assert made.factory.empty().shape == (0,)
    if dtype is not tw.Resource:
        assert pickle.loads(pickle.dumps(made)) == made


@given(st.lists(st.integers(0, 2**64 - 1)))
def test_uint64_is_exact_from_a_list(values):
    values = [*values, 2**64 - 1, 2**63 + 1, 5]
    assert tw.UInt64Tensor(None, values).tolist() == values


def test_types_and_shapes_are_implied():
    implied = [tw.tensor(data).dtype for data in (1, 1.5, [1, 2.5], True, "a", 1j, [], np.ones(1))]
    assert list(map(str, implied)) == [
        *("int64", "float32", "float32", "bool", "string", "complex64", "float32", "float64")
    ]
    assert tw.Int8Tensor([2, -1], range(6)).shape == (2, 3)
    assert tw.Int8Tensor(None, 5).shape == (1,)
    assert tw.tensor(5).shape == ()
    assert tw.tensor([], tw.Int8, [0, 3]).shape == (0, 3)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.uint8])
def test_arrays_in_lists_keep_their_type(dtype):
    cube = (np.arange(8).reshape(2, 2, 2) / 3).astype(dtype)
    for nested in (list(cube), [list(plane) for plane in cube], [*map(tw.tensor, cube)]):
        assert tw.tensor(nested) == tw.tensor(cube)


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        ([2**24], tw.Float32, [2**24]),
        ([0.1], tw.Float16, [float(np.float16(0.1))]),
        ([np.uint64(2**63), np.int8(1)], tw.UInt64, [2**63, 1]),
        ([np.array([1, 2]), np.array([3, 4])], tw.Int8, [[1, 2], [3, 4]]),
        (np.array([255], np.int64), tw.UInt8, [255]),
        (np.array([1, 2, 3], ">i4")[::-2], tw.Int32, [3, 1]),
        (np.array([1.5], np.float16), tw.Float64, [1.5]),
        (np.array([1.5], ml_dtypes.bfloat16), tw.Float32, [1.5]),
        (np.array([-8, 7]), tw.Int4, [-8, 7]),
        (np.array([7], np.int8), tw.QInt8, [7]),
        ([np.inf], tw.Float32, [np.inf]),
        (np.array(["é"], np.dtypes.StringDType()), tw.String, ["é"]),
    ],
)
def test_lossless_data_is_accepted(data, dtype, expected):
    assert tw.tensor(data, dtype).tolist() == expected


@pytest.mark.parametrize(
    ("data", "dtype", "error", "message"),
    [
        ([256], tw.UInt8, tw.InputError, "256 is out of range for uint8"),
        ([-1], tw.UInt64, tw.InputError, "-1 is out of range"),
        ([2**63], None, tw.InputError, "out of range for int64"),
        ([10**5000], tw.Float64, tw.InputError, "out of range"),
        ([2**24 + 1], tw.Float32, tw.InputError, "exactly"),
        ([0.5, 2**53 + 1], tw.Float64, tw.InputError, "exactly"),
        ([1e39], tw.Float32, tw.InputError, "out of range"),
        ([1000.0], tw.Float8E4M3FN, tw.InputError, "out of range"),
        ([7.0], tw.Float4E2M1FN, tw.InputError, "out of range"),
        ([1.0], tw.Int64, tw.DTypeError, r"tw.Int64.cast"),
        ([True, 2], tw.Int64, tw.DTypeError, "bool True"),
        ([1], tw.Boolean, tw.DTypeError, "int 1"),
        ([1, "a"], None, tw.DTypeError, "int 1"),
        ([None], tw.Float32, tw.DTypeError, "NoneType"),
        ([[1], [2, 3]], None, tw.ShapeError, "different lengths"),
        (["\ud800"], None, tw.InputError, "not valid Unicode"),
        (np.ones(1), tw.Float32, tw.DTypeError, r"astype\(np.float32\)"),
        (np.ones(1, np.int8), tw.Float64, tw.DTypeError, "astype"),
        (np.ones(1, np.float16), tw.BFloat16, tw.DTypeError, r"astype\(ml_dtypes.bfloat16\)"),
        (np.array([2**63], np.uint64), tw.Int64, tw.InputError, "out of range"),
        (np.ma.masked_array([1], [True]), None, tw.DTypeError, "mask"),
        ([[np.ma.masked_array([1], [True])]], None, tw.DTypeError, "mask"),
        ([np.ones(1)], tw.Float32, tw.DTypeError, "astype"),
        ([[1.0], np.ones(1)], tw.Float32, tw.DTypeError, "astype"),
        ([np.ones(1), np.ones(1, np.int8)], None, tw.DTypeError, "float64 and of int8"),
        ([np.ones(1), np.ones(2)], None, tw.ShapeError, "different lengths"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_lossy_data_is_refused(data, dtype, error, message):
    with pytest.raises(error, match=message):
        tw.tensor(data, dtype)


@pytest.mark.parametrize(("shape", "count"), [([2, 3], 12), ([2, 3], 0), ([-1, -1], 6), ([-2], 2)])
def test_data_must_fill_its_shape(shape, count):
    with pytest.raises(tw.ShapeError):
        tw.Int32Tensor(shape, range(count))


def test_a_tensor_is_immutable():
    source = np.arange(3)
    copied, shared = tw.tensor(source), tw.tensor(source, copy=False)
    source[0] = 9
    copied.numpy(copy=True)[1] = 9
    assert copied.tolist() == [0, 1, 2] and shared.tolist() == [9, 1, 2]
    for view in (copied.numpy(), copied.data, np.asarray(copied), np.from_dlpack(copied)):
        assert view.tolist() == [0, 1, 2] and not view.flags.writeable
    assert np.array(copied).flags.writeable


def test_any_bytes_survive_as_strings():
    strings = tw.tensor([b"\xff", "a\0", ""])
    assert strings.data.tolist() == [b"\xff", b"a\0", b""]
    assert tw.tensor(["a\0"]).numpy().tolist() == ["a\0"]
    with pytest.raises(tw.InputError, match="not UTF-8"):
        strings.numpy()


def test_tensors_compare_by_value_and_only_with_tensors():
    assert tw.tensor([1.0, np.nan]) == tw.tensor([1.0, np.nan])
    assert tw.tensor([1]) != tw.tensor([1], tw.Int32) and tw.tensor([1]) != tw.tensor([[1]])
    assert tw.tensor(1) not in (None, object())
    for other in (1, [1], np.ones(1)):
        with pytest.raises(tw.DTypeError, match=r"numpy\(\)"):
            _ = tw.tensor([1]) == other
        with pytest.raises(tw.DTypeError, match=r"numpy\(\)"):
            _ = other == tw.tensor([1])


def test_conversions_follow_numpy():
    assert (int(tw.tensor(2.5)), float(tw.tensor(2)), bool(tw.tensor([0]))) == (2, 2.0, False)
    for convert in (bool, int, float, tw.Tensor.item):
        with pytest.raises(tw.ShapeError):
            convert(tw.tensor([1, 2]))


def test_expect_checks_the_type():
    tensor = tw.tensor([1.0])
    assert tensor.expect(tw.Float32) is tensor
    with pytest.raises(tw.DTypeError, match="Expected a tensor of int64, got one of float32"):
        tensor.expect(tw.Int64)


def test_maps_nest():
    people = tw.MapTensor([2], [{"id": 1, "home": {"zip": "01"}}, {"id": 2}])
    first = people.tolist()[0]
    assert first["id"] == tw.tensor(1) and first["home"].item()["zip"].item() == "01"
    first.clear()
    assert people.tolist()[0].keys() == {"id", "home"}


def test_variants_and_resources_hold_one_object():
    content, handle = [np.ones(2)], object()
    variant = tw.tensor(content, tw.Variant)
    content[0][0] = 5
    assert variant.shape == () and variant.item()[0].tolist() == [1, 1]
    assert tw.tensor(None, tw.Variant).item() is None
    assert tw.tensor(handle, tw.Resource).item() is handle
