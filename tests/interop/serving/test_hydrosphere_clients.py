"""Hydrosphere's stubs and SDKs, each on its own old Python, call our server."""

import json
import subprocess
from pathlib import Path

import pytest

import tensorwright as tw
from tensorwright._wire import FORMATS
from tests.support.serving import edge_values, environment_python, mirror, serving
from tests.support.wire import content


@pytest.mark.parametrize(("version", "python"), [(2, "3.7"), (3, "3.8")])
def test_stubs_and_sdk(version, python):
    format = f"hydrosphere{version}"
    if not (interpreter := environment_python(format, python)):
        pytest.skip(f"hydrosdk {version} needs Python {python}, which is not installed")
    types = list(FORMATS[format].type_codes())
    sent = {dtype.name: edge_values(dtype) for dtype in types}
    function = mirror(types)
    # The SDK fails on any output of a type that it cannot read.
    plain = mirror([tw.Float32, tw.Float16, tw.UInt64, tw.String, tw.Boolean])
    with serving(function) as everything, serving(plain) as simple:
        script = Path(__file__).with_name("hydrosphere_client.py")
        replies = subprocess.check_output(
            [interpreter, script, str(version), everything.target, simple.target],
            input=json.dumps({name: t.to_bytes(format).hex() for name, t in sent.items()}),
            text=True,
        )
    assert len(json.loads(replies)) == 4
    for reply in json.loads(replies):
        for name, tensor in sent.items():
            received = tw.Tensor.from_bytes(bytes.fromhex(reply[name]), format)
            assert content(received) == content(tensor), name
