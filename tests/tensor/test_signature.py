import pickle

import numpy as np
import pytest

import tensorwright as tw

SIGNATURE = tw.Signature(
    [
        tw.Field("input_ids", tw.Int64, ["batch", "tokens"]),
        tw.Field("scale", tw.Float32, [], optional=True),
        tw.Field("mask", tw.Boolean, ["batch", 2]),
    ],
    [tw.Field("y", tw.Float32, ["batch", 2], labels=["no", "yes"])],
    name="predict",
)
GOOD = {"input_ids": [[1, 2, 3]], "mask": [[True, False]]}


def test_inputs_go_by_name_or_by_position():
    by_name = SIGNATURE.check(GOOD)
    assert by_name == SIGNATURE.check((GOOD["input_ids"], None, GOOD["mask"]))
    assert by_name["input_ids"] == tw.Int64Tensor([1, 3], [1, 2, 3])


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        (
            {"mask": GOOD["mask"]},
            tw.InputError,
            r"Missing input: input_ids: int64\[batch, tokens\]",
        ),
        ({"inputids": [[1]], "mask": [[True] * 2]}, tw.InputError, "Did you mean 'input_ids'"),
        ({**GOOD, "extra": 1}, tw.InputError, "no input called 'extra'"),
        ((1, 2, 3, 4), tw.InputError, "only 3"),
        (np.ones(2), tw.InputError, "mapping by name"),
        ({**GOOD, "input_ids": [[0.5]]}, tw.DTypeError, "Input 'input_ids': Expected int64"),
        ({**GOOD, "input_ids": [1]}, tw.ShapeError, "rank 2.*Add an axis"),
        ({**GOOD, "mask": [[True]]}, tw.ShapeError, r"\[batch, 2\], got \[1, 1\]"),
        ({**GOOD, "input_ids": [[1]] * 4}, tw.ShapeError, "'batch' is 1 .* but 4 in 'input_ids'"),
    ],
)
def test_bad_inputs_are_named(inputs, error, message):
    with pytest.raises(error, match=message):
        SIGNATURE.check(inputs)


def test_examples_fit():
    example = SIGNATURE.example({"tokens": 5})
    assert SIGNATURE.check(example) == example
    assert {name: t.shape for name, t in example.items()} == {"input_ids": (1, 5), "mask": (1, 2)}
    with pytest.raises(tw.InputError, match="Did you mean 'tokens'"):
        SIGNATURE.example({"token": 5})


def test_nested_fields_are_checked():
    person = tw.Field("person", tw.Map, [], fields=[tw.Field("age", tw.UInt8, [])])
    signature = tw.Signature([person], [])
    assert signature.check({"person": {"age": 3}})["person"].item()["age"].dtype is tw.UInt8
    assert signature.example()["person"].item()["age"].item() == 1
    with pytest.raises(tw.InputError, match="'person': Field 'age': 300 is out of range"):
        signature.check({"person": {"age": 300}})


def test_a_signature_is_a_value():
    assert {SIGNATURE: 1}[pickle.loads(pickle.dumps(SIGNATURE))] == 1
    with pytest.raises(tw.InputError, match="Two inputs"):
        tw.Signature([tw.Field("x", tw.Int8)] * 2, [])
