#!/usr/bin/env bash
# Our extras can be installed beside the latest transformers, sentence-transformers and fastembed.
# Each is pinned to its latest release, or a resolver would go back to one that fits.
set -euo pipefail
cd "$(dirname "$0")/../.."

resolve() {
    printf '%s\n' "$@" | .venv/bin/uv pip compile --quiet --no-header --no-annotate \
        --python .venv/bin/python -
}

for peer in transformers sentence-transformers fastembed; do
    latest=$(resolve "$peer" | grep "^$peer==")
    resolve "$latest" ".[hub,text,image,serve,batch,excel]" >/dev/null
    echo "Tensorwright resolves beside $latest."
done
