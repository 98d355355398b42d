"""A Ray cluster of two nodes that can reach nothing but itself.

Ray asks cloud metadata addresses and DNS about its host at start-up, even with usage statistics
off. So it is started only in a network namespace that has nothing but loopback.
`python -m tests.support.ray_cluster ARGUMENTS` runs `python ARGUMENTS` in one, if one can be made.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

ADDRESS = "127.0.0.1:6379"
NO_NAMESPACE = "Ray runs only in a network namespace with nothing but loopback, and this is not one"
_OBJECT_STORE_BYTES = 300 << 20
_HEAP_BYTES = 2 << 30


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


@contextlib.contextmanager
def cluster(head_cpus, worker_cpus):
    """Start the nodes, and give this process and its children the environment to join them."""
    if not is_isolated():
        raise RuntimeError(NO_NAMESPACE)
    with contextlib.ExitStack() as stack:
        # Ray's socket paths must be short, so this is not under a test's own folder.
        home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        Path(home, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        settings |= {"HOME": home, "RAY_TMPDIR": home, "ORT_DISABLE_TELEMETRY": "1"}
        stack.enter_context(mock.patch.dict(os.environ, settings, OPENVINO_TELEMETRY_OPTOUT="1"))
        stack.enter_context(_node(home, "head", head_cpus, "--head", "--include-dashboard=false"))
        stack.enter_context(_node(home, "worker", worker_cpus, f"--address={ADDRESS}"))
        yield ADDRESS


@contextlib.contextmanager
def _node(home, name, cpus, *flags):
    log = Path(home, f"{name}.log")
    command = [Path(sys.executable).with_name("ray"), "start", "--block", *flags]
    command += ["--node-ip-address=127.0.0.1", "--disable-usage-stats", f"--num-cpus={cpus}"]
    command += [f"--object-store-memory={_OBJECT_STORE_BYTES}", f"--memory={_HEAP_BYTES}"]
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=home,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 120
        while "Ray runtime started" not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The {name} node did not start:\n{log.read_text()}")
            time.sleep(0.2)
        yield
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _namespace():
    """The words before a command that run it in a new namespace, or none if that cannot be."""
    for user in ([], ["--map-root-user"]) if shutil.which("unshare") else ():
        prefix = ["unshare", *user, "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


if __name__ == "__main__":
    words = [*_namespace(), sys.executable, *sys.argv[1:]]
    os.execvp(words[0], words)
