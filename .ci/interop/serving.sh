#!/usr/bin/env bash
# The real clients of each protocol call our server, and our client calls MLServer, Triton
# and KServe.
set -euo pipefail
cd "$(dirname "$0")/../.."

tensorflow=$(scripts/environment.sh tensorflow)
# Its own requirements would add all of TensorFlow beside tensorflow-cpu.
.venv/bin/uv pip install --quiet --python "$tensorflow" --no-deps tensorflow-serving-api==2.21.0

# The tests build the environments of MLServer, Triton and Hydrosphere's SDKs as they need them.
"$tensorflow" -m pytest -q tests/interop/serving tests/serving/test_round_trips.py

.venv/bin/python -m pytest -q tests/interop/applications

scripts/environment.sh kserve >/dev/null  # The namespace cannot reach a registry.
.venv/bin/python -m tests.support.ray_cluster -m pytest -q tests/interop/kserve
