"""A Ray cluster of two nodes that can reach nothing but itself.

Ray asks cloud metadata addresses and DNS about its host at start-up, even with usage statistics
off. So it is started only in a network namespace that has nothing but loopback.
`python -m tests.support.ray_cluster ARGUMENTS` runs `python ARGUMENTS` in one, if one can be made,
with the settings that Ray reads when it is imported.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

NO_NAMESPACE = "Ray needs a network namespace with nothing but loopback, and none could be made"
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_worker_niceness": "0",  # At Ray's default of 15, workers starve on a busy machine.
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
}
_NODE = {"object_store_memory": 300 << 20, "memory": 2 << 30, "include_dashboard": False}


def is_isolated():
    only_loopback = [name for _, name in socket.if_nameindex()] == ["lo"]
    return only_loopback and _SETTINGS.items() <= os.environ.items()


@contextlib.contextmanager
def cluster(head_cpus, worker_cpus):
    """Start the nodes, and give their `Cluster`. They are stopped by their own process ids."""
    if not is_isolated():
        raise RuntimeError(NO_NAMESPACE)
    from ray.cluster_utils import Cluster

    nodes = Cluster()
    try:
        for cpus in (head_cpus, worker_cpus):
            add_node(nodes, cpus)
        yield nodes
    finally:
        nodes.shutdown()


def add_node(nodes, cpus):
    return nodes.add_node(num_cpus=cpus, **_NODE)


def _namespace():
    """The words before a command that run it in a new namespace, or none if that cannot be."""
    for user in ([], ["--map-root-user"]) if shutil.which("unshare") else ():
        prefix = ["unshare", *user, "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        environment = os.environ | _SETTINGS | {"HOME": home, "RAY_TMPDIR": home}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each worker compiles Ray anew.
        sys.exit(subprocess.call([*_namespace(), sys.executable, *sys.argv[1:]], env=environment))
