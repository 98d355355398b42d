#!/usr/bin/env bash
# Batch jobs on a Ray cluster of two nodes, in a network namespace that has nothing but loopback.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$(scripts/environment.sh ray)
"$python" -m tests.support.ray_cluster -m pytest tests/interop/batch "$@"
