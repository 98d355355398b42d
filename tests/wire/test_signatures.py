import pytest

import tensorwright as tw
from tensorwright import Field, Float32, Int64, Map, Signature, String

NAME, AGE = Field("name", String, [], profile="text"), Field("age", tw.UInt8, [])
SIGNATURE = Signature(
    [
        Field("people", Map, [None], fields=[NAME, Field("home", Map, fields=[AGE])]),
        Field("any", Map),
    ],
    [Field("y", Float32, [None, 0, 3], profile="ratio")],
    name="predict",
)


def taking(*inputs, name="b"):
    return Signature(inputs, [Field("z", Int64)], name=name)


def giving(*outputs):
    return Signature([Field("x", Float32)], outputs, name="a")


@pytest.mark.parametrize("format", ["hydrosphere2", "hydrosphere3"])
def test_round_trip(format):
    assert Signature.from_bytes(SIGNATURE.to_bytes(format), format) == SIGNATURE
    message = taking(AGE).to_proto(format)
    assert SIGNATURE.to_proto(into=message) is message
    assert Signature.from_proto(message) == SIGNATURE


@pytest.mark.parametrize(
    ("format", "field", "dims"),
    [
        ("hydrosphere2", "0a0178 1210 120e 08ffffffffffffffffff01 12016e 2001 5006", ["n"]),
        ("hydrosphere3", "0a0178 120c 0a0a ffffffffffffffffff01 2001 2806", [None]),
    ],
)
def test_the_versions_differ_in_shapes_and_profiles(format, field, dims):
    field = bytes.fromhex(field)
    data = Signature([Field("x", Float32, ["n"], profile="text")], []).to_bytes(format)
    assert data == bytes([0x12, len(field)]) + field
    assert Signature.from_bytes(data, format).inputs["x"].shape == dims


def test_an_unknown_rank_allows_any_shape():
    message = taking(AGE).to_proto("hydrosphere2")
    message.inputs[0].shape.unknown_rank = True
    assert Signature.from_proto(message).inputs["age"].shape.rank is None


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda m: m.inputs.append(m.inputs[0]), "Two fields are called 'people'"),
        (lambda m: m.outputs[0].ClearField("dtype"), "Field 'y': .* no data type"),
        (lambda m: m.outputs[0].shape.dims.append(-2), "negative size"),
        (lambda m: m.outputs[0].shape.dims.extend([1] * 40), "max_rank"),
        (lambda m: setattr(m.outputs[0], "profile", 99), "profile"),
    ],
)
def test_malformed_signatures(damage, cause):
    message = SIGNATURE.to_proto("hydrosphere3")
    damage(message)
    with pytest.raises(tw.DecodeError, match=cause):
        Signature.from_proto(message)


def test_refusals():
    data = SIGNATURE.to_bytes("hydrosphere3")
    with pytest.raises(tw.DecodeError, match="max_depth"):
        Signature.from_bytes(data, "hydrosphere3", limits=tw.DecodeLimits(max_depth=1))
    with pytest.raises(tw.DecodeError, match="cut short"):
        Signature.from_bytes(data[:-1], "hydrosphere3")
    with pytest.raises(tw.DecodeError, match="laid out as in hydrosphere3"):
        Signature.from_bytes(data, "hydrosphere2")
    with pytest.raises(tw.InputError, match="no signatures"):
        SIGNATURE.to_bytes("onnx")
    with pytest.raises(tw.InputError, match="Name the format"):
        SIGNATURE.to_proto()
    with pytest.raises(tw.InputError, match="profile is one of"):
        taking(Field("x", Float32, profile="prose")).to_bytes("hydrosphere3")
    with pytest.raises(tw.DTypeError, match=r"Field 'x': .* cannot carry bfloat16"):
        taking(Field("x", tw.BFloat16)).to_bytes("hydrosphere3")


def test_merge_pairs_fields_by_name_and_keeps_the_rest():
    first = taking(Field("x", Float32, [None, 3], profile="image"), Field("y", Int64), name="a")
    second = taking(AGE, Field("y", Int64, [2]), Field("x", Float32, [5, None], profile="video"))
    merged = taking(
        Field("x", Float32, [5, 3], profile="image"), Field("y", Int64, [2]), AGE, name="a&b"
    )
    assert first.merge(second) == merged


def test_merge_keeps_the_seconds_nested_fields_which_the_first_must_have():
    both, one = (taking(Field("p", Map, fields=fields)) for fields in ([NAME, AGE], [AGE]))
    assert both.merge(one).inputs["p"].fields == (AGE,)
    with pytest.raises(tw.InputError, match=r"Field 'p': .* no nested field called 'name'"):
        one.merge(both)


def test_append_allows_spare_outputs_and_optional_inputs():
    second = taking(Field("y", Float32, [2]), Field("hint", Int64, optional=True))
    pipeline = giving(Field("y", Float32, [None]), AGE).append(second)
    assert pipeline == taking(Field("x", Float32), name="a>b")


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([], tw.InputError, "takes no input"),
        ([Field("scors", Float32)], tw.InputError, "Did you mean 'scores'"),
        ([Field("scores", Int64)], tw.DTypeError, "Field 'scores': The types .* differ"),
        ([Field("scores", Float32, [3])], tw.ShapeError, "differ on axis 0"),
        ([Field("scores", Float32, [2, 1])], tw.ShapeError, "ranks"),
        ([Field("scores", Float32, labels="ba")], tw.InputError, "labels"),
    ],
)
def test_append_checks(inputs, error, message):
    with pytest.raises(error, match=message):
        giving(Field("scores", Float32, [2], labels="ab")).append(taking(*inputs))
