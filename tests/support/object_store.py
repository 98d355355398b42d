"""A real S3 server, inside the Ray tests' network namespace."""

import contextlib
import os
import subprocess
from pathlib import Path
from unittest import mock

from tests.support.ray_cluster import NO_NAMESPACE, is_isolated
from tests.support.serving import ROOT, Running, await_answer, free_ports, started

MINIO = ROOT / ".venv-minio" / "bin" / "minio"


@contextlib.contextmanager
def object_store(folder):
    """MinIO with one bucket, `bucket`, and the variables that point clients at it alone."""
    if not is_isolated():
        raise RuntimeError(NO_NAMESPACE)
    (port,), secret = free_ports(1), "not-a-secret"
    Path(folder, "bucket").mkdir(parents=True)
    server = {"MINIO_ROOT_USER": "tests", "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off"}
    client = {
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = MINIO, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder
    variables = os.environ | server | {"MINIO_BROWSER": "off"}
    with started(command, env=variables, stdout=subprocess.DEVNULL) as process:
        await_answer(Running(client["AWS_ENDPOINT_URL"], ""), "/minio/health/cluster", process)
        with mock.patch.dict(os.environ, client):
            yield
