import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorwright as tw
from fuzz import targets
from tensorwright._tensor.field import Container
from tensorwright.dtypes._lookup import ALL_TYPES
from tests.support.wire import content, random_tensor

DATA_TYPES = [dtype for dtype in ALL_TYPES if dtype._kind != "object"]


def without_nan_payloads(tensor):
    if tensor.dtype._kind not in ("float", "complex"):
        return content(tensor)
    with np.errstate(invalid="ignore"):
        parts = tensor.data.view(tensor.dtype.real.numpy).astype(np.float64)
    return tensor.dtype, tensor.shape, np.where(np.isnan(parts), np.nan, parts).tobytes()


@pytest.mark.parametrize("dtype", DATA_TYPES, ids=str)
def test_every_type_survives_as_standard_json(dtype):
    for shape in [(), (0,), (2, 0), (1,), (2, 3, 500)]:
        tensor = random_tensor(np.random.default_rng(0), dtype, shape)
        text = tensor.to_json()
        json.loads(text, parse_constant=pytest.fail)
        assert without_nan_payloads(tw.Tensor.from_json(text, dtype)) == without_nan_payloads(
            tensor
        )


@pytest.mark.parametrize("dtype", [tw.Float16, tw.BFloat16])
def test_every_16_bit_float_survives(dtype):
    tensor = tw.tensor(np.arange(2**16, dtype=np.uint16).view(dtype.numpy))
    back = tw.Tensor.from_json(tensor.to_json(), dtype)
    assert without_nan_payloads(back) == without_nan_payloads(tensor)


def test_the_float32_that_a_second_rounding_would_change():
    assert np.float32(7.038531e-26).view(np.uint32) == 0x15AE43FE
    tensor = tw.tensor(np.array([0x15AE43FD, 0x95AE43FD, 0x15AE43FE], np.uint32).view(np.float32))
    assert content(tw.Tensor.from_json(tensor.to_json())) == content(tensor)


@pytest.mark.parametrize(
    ("tensor", "text"),
    [
        (
            tw.tensor([2**64 - 1, 2**63 + 1], tw.UInt64),
            "[18446744073709551615,9223372036854775809]",
        ),
        (tw.tensor(-(2**63)), "-9223372036854775808"),
        (tw.tensor([[0.1], [-0.0]]), "[[0.1],[-0.0]]"),
        (tw.tensor([np.nan, 1.5, np.inf, -np.inf]), '["NaN",1.5,"Infinity","-Infinity"]'),
        (tw.tensor([True, False]), "[true,false]"),
        (tw.tensor(["é\0", b"\xff", "NaN"]), '["é\\u0000",{"b64":"/w=="},"NaN"]'),
        (tw.tensor([{"a": [1], "b": {"c": "x"}}]), '[{"a":[1],"b":{"c":"x"}}]'),
    ],
)
def test_spelling_and_implied_types(tensor, text):
    assert tensor.to_json() == text
    assert tw.Tensor.from_json(text) == tensor


def test_complex_numbers_are_pairs():
    assert tw.tensor([1 + 2j]).to_json() == "[[1.0,2.0]]"
    assert tw.Complex128Tensor.from_json("[1, 2]").item() == 1 + 2j


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_reads_what_other_programs_write(encoding):
    text = "\r\n[ NaN, -Infinity, 1E+2, 3 ]\r\n"
    assert tw.Tensor.from_json(text.encode(encoding)) == tw.tensor([np.nan, -np.inf, 100, 3])
    assert (
        tw.Tensor.from_json('\ufeff[{"b64": "_w"}, {"b64": "/w\\n=="}]').data.tolist()
        == [b"\xff"] * 2
    )


def test_a_field_gives_nested_types_and_the_shape_of_nothing():
    field = tw.Field(
        "x",
        tw.Map,
        [None],
        fields=[tw.Field("b64", tw.String), tw.Field("age", tw.UInt8, [None, 3])],
    )
    (element,) = tw.Tensor.from_json('[{"b64": "text", "age": []}]', field).tolist()
    assert element == {"b64": tw.tensor("text"), "age": tw.UInt8Tensor([0, 3], [])}
    assert tw.Tensor.from_json("[1, 2, 3, 4]", tw.Int8, [-1, 2]) == tw.Int8Tensor(
        [2, 2], [1, 2, 3, 4]
    )


def test_variants():
    scores = tw.Field(
        "", tw.Variant, _container=Container("map", tw.Field("", tw.Float32, []), tw.Int64)
    )
    field = tw.Field("x", tw.Variant, _container=Container("sequence", scores))
    tensor = tw.Tensor.from_json('[{"-3": 0.5}]', field)
    assert tw.Signature([field], []).check({"x": tensor})["x"].item() == [{-3: 0.5}]
    assert tensor.to_json() == '[{"-3":0.5}]'
    mixed = tw.tensor([np.array([1, 2]), None, "a", 0.1, float("inf")], tw.Variant)
    assert mixed.to_json() == '[[1,2],null,"a",0.1,"Infinity"]'
    with pytest.raises(tw.DTypeError, match="host object"):
        tw.tensor(object(), tw.Resource).to_json()


@pytest.mark.parametrize(
    ("text", "dtype", "error", "message"),
    [
        ("[1, 2", None, tw.DecodeError, "line 1 column 6"),
        (" ", None, tw.DecodeError, "it is empty"),
        ("[1,\n]", None, tw.DecodeError, "trailing comma"),
        ("// note\n[1]", None, tw.DecodeError, "before '// note"),
        (b"[\xff]", None, tw.DecodeError, "Not valid JSON"),
        ("[" * 100_000, None, tw.DecodeError, "too deeply"),
        ("[" * 40 + "]" * 40, None, tw.DecodeError, "max_rank"),
        ('{"a":' * 20 + "1" + "}" * 20, None, tw.DecodeError, "max_depth"),
        ("[" * 500 + "]" * 500, tw.Variant, tw.DecodeError, "max_depth"),
        ('{"a": 1, "a": 2}', None, tw.DecodeError, "'a' twice"),
        ('{"b64": "a*"}', tw.String, tw.DecodeError, "not base64"),
        ("[[1], [2, 3]]", None, tw.ShapeError, "depth 1"),
        ("[1, [2]]", None, tw.ShapeError, "different lengths"),
        ("[1, 2, 3]", tw.Complex64, tw.ShapeError, "pair"),
        ("[1, null]", tw.Float32, tw.DTypeError, "null"),
        ("[1.0]", tw.Int64, tw.DTypeError, "Expected int64, got 1.0"),
        ('["1"]', tw.Float32, tw.DTypeError, 'got "1"'),
        ("[true, 1]", tw.Int64, tw.DTypeError, "got true"),
        ("[NaN]", tw.String, tw.DTypeError, "got NaN"),
        ("[1]", tw.Map, tw.DTypeError, "an object"),
        ("[256]", tw.UInt8, tw.InputError, "256 is out of range"),
        ("[-1]", tw.UInt64, tw.InputError, "-1 is out of range"),
        ("[18446744073709551616]", None, tw.InputError, "out of range"),
        (f"[{10**400}, 0.5]", tw.Float32, tw.InputError, "out of range"),
        ("[1e39]", tw.Float32, tw.InputError, "out of range"),
        ("[1e999]", tw.Float64, tw.InputError, "out of range"),
        ('"\\ud800"', None, tw.InputError, "not valid Unicode"),
        ([1], None, tw.InputError, "Expected JSON text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(text, dtype, error, message):
    with pytest.raises(error, match=message):
        tw.Tensor.from_json(text, dtype)


@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats()
        | st.sampled_from(["NaN", "", "/w==", 10**400]),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b64"]), inner)
        ),
        max_leaves=6,
    )
)
@settings(max_examples=120)
def test_any_json_is_read_or_refused_with_one_of_our_errors(value):
    for dtype in [None, *DATA_TYPES, tw.Map]:
        targets.check_json(json.dumps(value), dtype)


@pytest.mark.parametrize("dtype", [tw.Float32, tw.BFloat16])
def test_a_number_rounds_however_it_is_spelt(dtype):
    assert tw.Tensor.from_json("[20000001]", dtype) == tw.Tensor.from_json("[20000001.0]", dtype)
