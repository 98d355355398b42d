#!/usr/bin/env bash
# Build .venv-NAME from requirements/NAME.txt, unless it is current, and print its interpreter.
# Usage: scripts/environment.sh NAME [PYTHON-VERSION]
set -euo pipefail
cd "$(dirname "$0")/.."
name=$1
version=${2:-}
folder=.venv-$name

wanted=$(cat "requirements/$name.txt" pyproject.toml | cksum)
if [ "$(cat "$folder/.built" 2>/dev/null)" != "$wanted" ]; then
    python=.venv/bin/python
    [ -z "$version" ] || python=$(scripts/find-python.sh "$version")
    [ -x "$folder/bin/python" ] || "$python" -m venv --without-pip "$folder"
    .venv/bin/uv pip install --quiet --python "$folder" --requirement "requirements/$name.txt" >&2
    echo "$wanted" >"$folder/.built"
fi
echo "$PWD/$folder/bin/python"
