"""Cells become values by the rule for incoming data, whichever way they are parsed."""

import math
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorwright as tw
from tensorwright._tables.cells import to_values
from tensorwright._tables.chunk import NumberFormat

BAD = "bad"
NAN = "NaN"


def read(cells, dtype, number_format=None, kind=None):
    values, faults = to_values(pa.array(cells, kind), dtype, number_format or NumberFormat())
    assert values.dtype == dtype.numpy
    return [BAD if at in faults else NAN if v != v else v for at, v in enumerate(values.tolist())]


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (tw.Float32, {"1.5": 1.5, " -2 ": -2, "+.5": 0.5, "1E2": 100, "\N{MINUS SIGN}3": -3}),
        (tw.Float32, {"": NAN, " ": NAN, "NA": NAN, "nan": NAN, None: NAN, "-Inf": -math.inf}),
        (tw.Float32, {"abc": BAD, "1,5": BAD, "1e39": BAD, "1e999": BAD, "5%": BAD, "0x10": BAD}),
        (tw.Float32, {"16777217": 16777216, "16777217.0": 16777216, "16777218": 16777218}),
        (tw.Float64, {"9007199254740993": 2**53, "0.1": 0.1, "1 234.5": 1234.5}),
        (tw.Float32, {"(1.5)": -1.5, "2-": -2, "(-2)": BAD, "1-2": BAD, "-": BAD, "()": BAD}),
        (tw.Float32, {"\uff11\uff0e\uff15": 1.5, "10\N{SUPERSCRIPT TWO}": BAD}),
        (tw.Float16, {"70000": BAD, "2049": 2048, "0.5": 0.5}),
        (tw.BFloat16, {"257": 256, "1.5": 1.5}),
        (tw.Int64, {"9223372036854775807": 2**63 - 1, "9223372036854775808": BAD, "-007": -7}),
        (tw.Int64, {"": BAD, None: BAD, "1.5": BAD, "1e3": BAD, "0x10": BAD, "--1": BAD}),
        (tw.Int64, {"3.00": 3, "+4": 4, "9007199254740993.0": 2**53 + 1, "9" * 5000: BAD}),
        (tw.UInt64, {"18446744073709551615": 2**64 - 1, "-1": BAD, "18446744073709551616": BAD}),
        (tw.Int8, {"127": 127, "128": BAD, "-128": -128}),
        (tw.Boolean, {"TRUE": True, "no": False, "1": True, "": BAD, "2": BAD}),
        (tw.String, {"007": b"007", "": b"", None: b"", " NA ": b" NA "}),
    ],
)
def test_text_reads_the_same_alone_and_among_others(dtype, expected):
    assert read(list(expected), dtype, kind=pa.string()) == list(expected.values())
    for cell, value in expected.items():
        assert read([cell], dtype, kind=pa.string()) == [value], cell


def test_thousands_are_grouped_only_where_the_decimal_mark_is_certain():
    cells = ["1,5", "1.234,5", "1.234", "1.5", "12.34,5"]
    assert read(cells, tw.Float64, NumberFormat(",", True)) == [1.5, 1234.5, 1234, BAD, BAD]
    assert read(cells, tw.Float64, NumberFormat(",", False)) == [1.5, BAD, BAD, BAD, BAD]
    assert read(["1,234,567", "1,23"], tw.Int64, NumberFormat(".", True)) == [1234567, BAD]


def test_typed_columns():
    assert read([0.5, None, 1e300, math.inf], tw.Float32) == [0.5, NAN, BAD, math.inf]
    assert read([1, None, 2**24 + 1, 2**40], tw.Float32) == [1, NAN, 2**24, 2**40]
    assert read([2**63 - 1, None], tw.Int64) == [2**63 - 1, BAD]
    assert read([2**64 - 1, 5], tw.Int64, kind=pa.uint64()) == [BAD, 5]
    assert read([True, None], tw.Boolean) == [True, BAD]
    assert read([Decimal("1.25"), None], tw.Float32) == [1.25, NAN]
    assert read([None, None], tw.Float32) == [NAN, NAN]
    assert read(["b", None], tw.String, kind=pa.dictionary(pa.int8(), pa.string())) == [b"b", b""]


@pytest.mark.parametrize("dtype", [tw.Float32, tw.Int64, tw.UInt8])
def test_booleans_and_decimal_zeros_feed_numbers(dtype):
    assert read([True, False], dtype) == [1, 0]
    assert read(["True", "FALSE", " yes", "No", "maybe"], dtype) == [1, 0, 1, 0, BAD]
    assert read([Decimal(3), Decimal(0)], dtype, kind=pa.decimal128(38, 10)) == [3, 0]


@pytest.mark.parametrize(("cells", "dtype"), [([1.0], tw.Int64), ([1], tw.String)])
def test_a_column_of_the_wrong_kind_is_refused(cells, dtype):
    with pytest.raises(tw.DTypeError, match=f"Expected {dtype}, got a column of"):
        read(cells, dtype)


@given(
    st.lists(st.integers(-(2**65), 2**65) | st.floats(allow_nan=False), min_size=1, max_size=6),
    st.sampled_from([tw.Float16, tw.Float32, tw.Float64]),
)
def test_text_agrees_with_tensor(numbers, dtype):
    def alone(number):
        try:
            return tw.tensor(float(number), dtype).item()
        except tw.Error:
            return BAD

    assert read([*map(repr, numbers)], dtype) == [*map(alone, numbers)]
