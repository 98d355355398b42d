"""The image's arguments and the manifest's probes fit the real command."""

import json
import re

import pytest
import yaml

from tests.support.cli import tensorwright
from tests.support.models import DIGITS
from tests.support.serving import ROOT, serve_command

DOCKERFILE = (ROOT / "deploy" / "Dockerfile").read_text()
ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])


@pytest.mark.slow
def test_the_container_starts_and_passes_its_probes():
    deployment, _ = yaml.safe_load_all((ROOT / "deploy" / "kubernetes.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert ENTRYPOINT[:2] == ["tensorwright", "serve"]
    here = {"0.0.0.0": "127.0.0.1", "/models": DIGITS.parent}
    arguments = [here.get(argument, argument) for argument in ENTRYPOINT[2:] + container["args"]]
    variables = {variable["name"]: "secret" for variable in container["env"]}
    with serve_command(*arguments, env=variables) as server:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert server.request(container[probe]["httpGet"]["path"])[0] == 200
        assert server.request("/v2/models/digits")[0] == 401
        with server.client("digits", token="secret") as client:
            assert list(client.signature.inputs) == ["pixels"]


def test_the_image_does_not_start_without_a_token(monkeypatch):
    monkeypatch.delenv("TENSORWRIGHT_TOKEN", raising=False)
    finished = tensorwright(*ENTRYPOINT[1:], "absent.onnx", "--http-port", 0, "--grpc-port", 0)
    assert (finished.status, "Set TENSORWRIGHT_TOKEN" in finished.err) == (1, True)
