#!/usr/bin/env bash
# Real models from the hub, exported by PyTorch and optimum and run by their own libraries.
set -euo pipefail
cd "$(dirname "$0")/../.."
.venv/bin/python -m pytest tests/interop/exports tests/interop/pretrained "$@"
