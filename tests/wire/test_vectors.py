"""Every vector decodes to its stated content, or is rejected as stated."""

import pytest

import tensorwright as tw
from tensorwright._wire import FORMATS
from tensorwright._wire.schema import parse
from tests.support.wire import content, stated_content, vectors

MALFORMED = r"Not a valid tensorflow\.TensorProto message \(.+\)"


def from_bytes(data, format):
    return tw.Tensor.from_bytes(data, format)


def from_proto(data, format):
    return tw.Tensor.from_proto(parse(FORMATS[format].message_class, data))


@pytest.mark.parametrize("decode", [from_bytes, from_proto])
@pytest.mark.parametrize("format", FORMATS)
def test_every_vector(format, decode):
    wrong = {}
    for vector in vectors(format):
        try:
            decoded = content(decode(bytes.fromhex(vector["proto_hex"]), format))
        except tw.DecodeError as error:
            if not (vector.get("error") or vector.get("may_reject")):
                wrong[vector["id"]] = error
        else:
            if "error" in vector or decoded != stated_content(vector):
                wrong[vector["id"]] = decoded
    assert len(vectors(format)) > 250
    assert not wrong


@pytest.mark.parametrize("format", FORMATS)
def test_writes_the_bytes_that_the_real_library_wrote(format):
    cases = [
        f"{data}-{how}" for data in ("extremes", "random") for how in ("native", "raw", "typed")
    ]
    compared = [vector for vector in vectors(format) if vector["id"].split("/")[1] in cases]
    assert len(compared) > 50
    for vector in compared:
        data = bytes.fromhex(vector["proto_hex"])
        tensor = tw.Tensor.from_bytes(data, format)
        written = [tensor.to_bytes(format, encoding=encoding) for encoding in ("raw", "typed")]
        assert data in written, vector["id"]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("float32/truncated", MALFORMED),
        ("float32/too-many-values", r"\[3, 3\] needs 9 values; float_val has 10"),
        ("float32/raw-partial-element", "tensor_content ends in the middle of a value"),
        ("float32/packed-partial-float", f"float_val ends in the middle of a value|{MALFORMED}"),
        ("float32/negative-dim", "negative size"),
        ("float32/dims-overflow", "max_bytes"),
        ("int64/unterminated-varint", "cut short"),
        ("int64/eleven-byte-varint", f"longer than ten bytes|{MALFORMED}"),
        ("float32/wire-type-7", MALFORMED),
        ("float32/field-number-0", MALFORMED),
        ("float32/unclosed-group", MALFORMED),
        ("message/dtype-unset", "no data type"),
        ("message/dtype-unknown", "type number 97"),
        ("int8/value-out-of-range", "200, which is out of range for int8"),
        ("float32/values-in-wrong-field", "belong in float_val, not double_val"),
    ],
)
@pytest.mark.parametrize("decode", [from_bytes, from_proto])
def test_the_error_names_the_cause(case, cause, decode):
    (vector,) = (vector for vector in vectors("tensorflow") if vector["id"] == case)
    with pytest.raises(tw.DecodeError, match=cause):
        decode(bytes.fromhex(vector["proto_hex"]), "tensorflow")
