#!/usr/bin/env bash
# The wheel and a git install work from outside the checkout, on every supported Python at hand.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1 TENSORWRIGHT_CACHE=$scratch/cache

"$root/.venv/bin/uv" build --quiet --wheel --out-dir "$scratch"
wheel=$(echo "$scratch"/tensorwright-*-py3-none-any.whl)
cd "$scratch"
cp "$root/examples/digits/digits.onnx" .

check() {
    local version=$1 requirement=$2 python
    if ! python=$("$root/scripts/find-python.sh" "$version"); then
        echo "Skipped: Python $version is not installed."
        return
    fi
    "$python" -m venv --without-pip "$version"
    "$root/.venv/bin/uv" pip install --quiet --python "$scratch/$version" \
        --constraint "$root/constraints.txt" "$requirement"
    "$version/bin/python" "$root/tests/interop/installed.py" digits.onnx "$root/docs/guides/exporting.md"
    echo "Python $version: $requirement works."
}

check 3.11 "tensorwright @ git+file://$root"
check 3.12 "$wheel"
check 3.13 "$wheel"
check 3.14 "$wheel"

# Users have no constraints file, so each extra must work with the latest releases that it allows.
# Those differ by Python: libraries leave the oldest behind.
samples=$root/tests/fixtures
for version in 3.11 3.14; do
    python=$("$root/scripts/find-python.sh" $version) || continue
    "$root/.venv/bin/uv" venv --quiet --clear --python "$python" latest
    "$root/.venv/bin/uv" pip install --quiet --python "$scratch/latest" \
        "$wheel[hub,text,image,audio,serve,excel]"
    latest/bin/tensorwright batch "$samples/host-ops-2-entities.onnx" \
        "$samples/workbooks/orders.xlsx" --input text=note -o $version.xlsx
    latest/bin/tensorwright batch "$samples/pictures/timm" "$samples/pictures/0.png" -o $version.csv
    latest/bin/tensorwright run "$samples/whisper" audio="$samples/speech/german.opus" -o $version.json
    echo "Python $version: the extras work with their latest releases."
done
