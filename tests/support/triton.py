"""A real Triton server on loopback, whose models are written in Python."""

import contextlib
import os
import sysconfig

from tests.support.serving import Running, await_answer, environment_python, free_ports, started

CAN_RUN = sysconfig.get_platform() == "linux-x86_64" and sysconfig.get_config_var(
    "Py_ENABLE_SHARED"
)
_MODEL = """
import time
import triton_python_backend_utils as backend

class TritonPythonModel:
    def initialize(self, arguments):
        self.version = int(arguments["model_version"])

    def execute(self, requests):
        inputs = ({t.name(): t.as_numpy() for t in request.inputs()} for request in requests)
        outputs = ([backend.Tensor(*item) for item in self.run(x).items()] for x in inputs)
        return [backend.InferenceResponse(tensors) for tensors in outputs]

    def run(self, inputs):
        return %s
"""


@contextlib.contextmanager
def triton(folder, models):
    """Serves versions 1 and 2 of each model, given as its configuration and an expression."""
    environment, version = environment_python("triton").parents[1], sysconfig.get_python_version()
    packages = environment / "lib" / f"python{version}" / "site-packages"
    home, backend = packages / "pytriton" / "tritonserver", folder / "backends" / "python"
    backend.mkdir(parents=True)
    for file in (*home.glob("backends/python/*"), *home.glob(f"python_backend_stubs/{version}/*")):
        (backend / file.name).symlink_to(file)
    for name, (configuration, expression) in models.items():
        model = folder / "models" / name
        for number in "12":
            (model / number).mkdir(parents=True)
            (model / number / "model.py").write_text(_MODEL % expression)
        (model / "config.pbtxt").write_text(f'backend: "python" {configuration}')

    http_port, grpc_port = free_ports(2)
    flags = f"""--model-repository=models --backend-directory=backends --exit-timeout-secs=5
        --http-address=127.0.0.1 --http-port={http_port}
        --grpc-address=127.0.0.1 --grpc-port={grpc_port}
        --allow-metrics=false --allow-sagemaker=false --allow-vertex-ai=false"""
    libraries = sysconfig.get_config_var("LIBDIR"), str(packages / "nvidia_pytriton.libs")
    variables = os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "PATH": f"{environment / 'bin'}{os.pathsep}{os.defpath}",  # For the backend's Python.
    }
    command = home / "bin" / "tritonserver", *flags.split()
    with (
        (folder / "log").open("w") as log,
        started(command, cwd=folder, env=variables, stdout=log, stderr=log) as process,
    ):
        server = Running(f"http://127.0.0.1:{http_port}", f"grpc://127.0.0.1:{grpc_port}")
        await_answer(server, "/v2/health/ready", process)
        yield server
