"""An error's advice works when it is followed, and is left out where it would not."""

import numpy as np
import pytest

import tensorwright as tw


def message(call, *arguments, **keywords):
    with pytest.raises(tw.Error) as caught:
        call(*arguments, **keywords)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "dtype", "replacement"),
    [
        ("[1.5, null]", tw.Float32, '"NaN"'),
        ("[1.5, null]", None, '"NaN"'),
        ("[[1, null]]", tw.Complex64, '"NaN"'),
        ('["a", null]', tw.String, '""'),
        ('["a", null]', None, '""'),
        ("[1, null]", tw.Int64, None),
        ("[true, null]", None, None),
        ("[1, null]", tw.Float4E2M1FN, None),
    ],
)
def test_what_stands_for_a_null_depends_on_the_type(text, dtype, replacement):
    said = message(tw.Tensor.from_json, text, dtype)
    assert said.endswith(f"as {replacement}." if replacement else "Give each element a value.")
    if replacement:
        assert tw.Tensor.from_json(text.replace("null", replacement), dtype).shape.size


def test_a_cast_is_advised_with_its_result_and_only_if_it_has_one():
    assert "If you mean 0, write tw.Int64.cast(value)" in message(tw.tensor, 0.5, tw.Int64)
    assert "cast" not in message(tw.tensor, "abc", tw.Float32)
    assert "cast" not in message(tw.tensor, 1j, tw.String)
    assert "cast" not in message(tw.Map) + message(tw.dtypes.IntOrUInt)


@pytest.mark.parametrize("value", [np.ones(2), tw.tensor(np.ones(2))])
def test_the_advised_conversion_runs(value):
    advice = message(tw.tensor, value, tw.Float32).partition("write ")[2].removesuffix(".")
    assert tw.tensor(eval(advice), tw.Float32).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("shape", "ending"),
    [(["n", 3], "value[None]."), (["n", 1], "(value, -1)."), (["n", 2], "got shape [3].")],
)
def test_the_axis_to_add_is_one_that_fits(shape, ending):
    signature = tw.Signature([tw.Field("x", tw.Int64, shape)], [])
    assert message(signature.check, {"x": [1, 2, 3]}).endswith(ending)


def test_a_limit_at_its_highest_is_not_to_be_raised():
    deep, limits = "[" * 65 + "]" * 65, tw.DecodeLimits(max_rank=64)
    assert "raise max_rank" in message(tw.Tensor.from_json, deep)
    assert "as high as max_rank goes" in message(tw.Tensor.from_json, deep, limits=limits)
