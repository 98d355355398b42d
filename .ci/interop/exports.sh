#!/usr/bin/env bash
# Real models from the hub, exported by PyTorch and optimum in an environment of their own.
set -euo pipefail
cd "$(dirname "$0")/../.."
.venv/bin/python -m pytest tests/interop/exports "$@"
