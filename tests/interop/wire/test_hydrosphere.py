"""Hydrosphere's generated classes and SDK, each version in its own environment."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

import tensorwright as tw
from tests.support.wire import content, random_tensor, types_of

pytestmark = pytest.mark.parametrize("format", ["hydrosphere2", "hydrosphere3"])

PERSON = tw.Field("person", tw.Map, [], fields=[tw.Field("age", tw.UInt8, profile="ordinal")])
SIGNATURE = tw.Signature([PERSON], [tw.Field("y", tw.Float16, [None, 3])], name="predict")


def ask(format, function, messages):
    python = os.environ[f"{format.upper()}_PYTHON"]
    command = [python, Path(__file__).with_name("hydrosphere_peer.py"), format]
    questions = json.dumps([[function, message.hex()] for message in messages])
    return json.loads(subprocess.check_output(command, input=questions, text=True))


def test_its_classes_understand_every_field_that_we_write(format):
    rng = np.random.default_rng(0)
    cases = [
        (random_tensor(rng, dtype, shape, format), encoding)
        for dtype in types_of(format)
        for shape in [(), (0, 2), (3, 14)]
        for encoding in ("raw", "typed")
    ]
    messages = [tensor.to_bytes(format, encoding=encoding) for tensor, encoding in cases]
    answers = ask(format, "tensor", messages)
    for (tensor, _), message, answer in zip(cases, messages, answers, strict=True):
        again = bytes.fromhex(answer["again"])
        assert again == message or tensor.dtype is tw.Map  # Keys come in any order.
        assert content(tw.Tensor.from_bytes(again, format)) == content(tensor)


def test_its_sdk_reads_our_default_encoding_and_we_read_the_sdks(format):
    rng = np.random.default_rng(1)
    tensors = [tw.tensor([["größe", ""], ["a", "b"]])]
    for dtype in types_of(format):
        if dtype._bits and not dtype.is_quantized and dtype is not tw.BFloat16:
            array = random_tensor(rng, dtype, (3, 50)).numpy(copy=True)
            if dtype.real is tw.Float32:  # The SDK goes through Python floats, which quiets NaNs.
                array[np.isnan(array)] = np.nan
            tensors.append(tw.tensor(array))
    answers = ask(format, "sdk", [tensor.to_bytes(format) for tensor in tensors])
    for tensor, answer in zip(tensors, answers, strict=True):
        assert answer["shape"] == tensor.shape
        assert answer["values"] == content(tensor).get("raw_hex", tensor.tolist())
        again = tw.Tensor.from_bytes(bytes.fromhex(answer["again"]), format)
        assert content(again) == content(tensor)


def test_it_reads_our_signatures(format):
    (answer,) = ask(format, "signature", [SIGNATURE.to_bytes(format)])
    sizes = ["-1", "3"]
    shape = {"dims": sizes} if format == "hydrosphere3" else {"dim": [{"size": s} for s in sizes]}
    age = {"name": "age", "dtype": "DT_UINT8", "profile": "ORDINAL"}
    assert answer["fields"] == {
        "signature_name": "predict",
        "inputs": [{"name": "person", "shape": {}, "subfields": {"data": [age]}}],
        "outputs": [{"name": "y", "shape": shape, "dtype": "DT_HALF"}],
    }
    assert tw.Signature.from_bytes(bytes.fromhex(answer["again"]), format) == SIGNATURE


def test_messages_of_its_own_descriptors_are_filled_and_read(format):
    (answer,) = ask(format, "descriptors", [b""])
    pool = DescriptorPool()
    for file in answer["files"]:
        pool.AddSerializedFile(bytes.fromhex(file))
    request, signature = (GetMessageClass(pool.FindMessageTypeByName(n))() for n in answer["names"])
    for dtype in types_of(format):
        tensor = random_tensor(np.random.default_rng(2), dtype, (2, 3), format)
        tensor.to_proto(into=request.inputs["x"])
        assert content(tw.Tensor.from_proto(request.inputs["x"])) == content(tensor)
    assert tw.Signature.from_proto(SIGNATURE.to_proto(into=signature)) == SIGNATURE
