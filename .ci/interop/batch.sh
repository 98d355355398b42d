#!/usr/bin/env bash
# Batch jobs on a Ray cluster of two nodes and on MinIO, in a network namespace that has nothing but
# loopback.
set -euo pipefail
cd "$(dirname "$0")/../.."
if [ ! -x .venv-minio/bin/minio ] && command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$PWD/.venv-minio" --channel conda-forge minio-server
fi
python=$(scripts/environment.sh ray)
"$python" -m tests.support.ray_cluster -m pytest tests/interop/batch "$@"
