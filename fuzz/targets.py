"""What must hold for any bytes at all. The two fuzzers drive this, and the tests replay it."""

import contextlib
from pathlib import Path

import numpy as np

import tensorwright as tw
from tensorwright._sources.trees import from_file
from tensorwright._wire import FORMATS, DecodeLimits
from tensorwright._wire.schema import parse
from tests.support.wire import content

LIMITS = DecodeLimits(max_bytes=2**18, max_fill_bytes=2**14)
JSON_TYPES = [None, tw.Float32, tw.UInt64, tw.String, tw.Map, tw.Complex64, tw.Boolean, tw.Int4]
TREE_FILES = sorted((Path(__file__).parents[1] / "tests/trees/files").iterdir())
TARGETS = [
    *(("tensor", format) for format in FORMATS),
    ("signature", "hydrosphere2"),
    ("signature", "hydrosphere3"),
    *(("json", dtype) for dtype in JSON_TYPES),
]


def check(data):
    """The first byte picks the decoder that gets the rest."""
    if data:
        kind, variant = TARGETS[data[0] % len(TARGETS)]
        {"tensor": check_tensor, "signature": check_signature, "json": check_json}[kind](
            data[1:], variant
        )


def check_tensor(data, format):
    """Only DecodeError; the fast path agrees with the runtime; and the result survives a trip."""
    fast = general = None
    with contextlib.suppress(tw.DecodeError):
        fast = tw.Tensor.from_bytes(data, format, limits=LIMITS)
    with contextlib.suppress(tw.DecodeError):
        general = tw.Tensor.from_proto(parse(FORMATS[format].message_class, data), limits=LIMITS)
    assert (fast is None) == (general is None)
    if fast is not None:
        assert content(fast) == content(general)
        for encoding in ("raw", "typed"):
            again = tw.Tensor.from_bytes(fast.to_bytes(format, encoding=encoding), format)
            assert content(again) == content(fast)


def check_signature(data, format):
    try:
        signature = tw.Signature.from_bytes(data, format)
    except tw.DecodeError:
        return
    assert tw.Signature.from_bytes(signature.to_bytes(format), format) == signature


def check_json(data, dtype):
    """Well-formed JSON may also hold values of the wrong type or shape, which are other errors."""
    try:
        tensor = tw.Tensor.from_json(data, dtype, limits=LIMITS)
    except (tw.DecodeError, tw.DTypeError, tw.ShapeError, tw.InputError):
        return
    again = tw.Tensor.from_json(tensor.to_json(), tensor.dtype)
    assert again.shape == tensor.shape
    assert tensor.dtype is tw.Map or again == tensor  # JSON does not keep nested types.


def check_trees(data):
    """A tree library's file is a ModelError, or a model that scores and explains some rows."""
    try:
        model = from_file(data)
    except tw.ModelError:
        return
    if model is None:
        return
    with contextlib.suppress(tw.InputError, tw.ModelError):
        model = tw.trees.with_contributions(model)
    feeds = {
        name: np.resize(
            np.array(
                field.categories or ["a" if field.dtype is tw.String else 0], field.dtype.numpy
            ),
            (17, *field.shape.dims[1:]),
        )
        for name, field in model.signature.inputs.items()
    }
    with tw.Session(model, threads=1) as session:
        results = session.run(feeds)
    for name, field in model.signature.outputs.items():
        assert results[name].numpy().shape == (17, *field.shape.dims[1:])
