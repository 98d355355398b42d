#!/usr/bin/env bash
# einops and SciPy on tensorwright.array_api.
set -euo pipefail
cd "$(dirname "$0")/../.."
SCIPY_ARRAY_API=1 "$(scripts/environment.sh arrays)" -m pytest tests/interop/arrays "$@"
