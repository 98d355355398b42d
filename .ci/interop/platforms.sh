#!/usr/bin/env bash
# The package installs on other Linux machines, and works with ONNX Runtime's wheel for GPUs.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD
uv=$root/.venv/bin/uv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1 TENSORWRIGHT_CACHE=$scratch/cache

# glibc 2.28 is RHEL 8's, and older than that of RHEL 9 and Amazon Linux 2023.
for platform in aarch64-manylinux_2_28 x86_64-manylinux_2_28; do
    "$uv" pip compile --quiet pyproject.toml --extra hub --extra serve --extra batch \
        --python-version 3.11 --python-platform "$platform" --only-binary :all: >/dev/null
    echo "Every dependency has a wheel for $platform."
done

# The steps that the error for a missing GPU gives, without CUDA's libraries, and then an extra.
"$uv" build --quiet --wheel --out-dir "$scratch"
wheel=$(echo "$scratch"/tensorwright-*-py3-none-any.whl)
.venv/bin/python -m venv --without-pip "$scratch/gpu"
install() { "$uv" pip install --quiet --python "$scratch/gpu" --constraint constraints.txt "$@"; }
install "$wheel"
install "onnxruntime-gpu==$(sed -n 's/^onnxruntime==//p' constraints.txt)"
install "$wheel[batch]"
cd "$scratch"
gpu/bin/python "$root/tests/interop/gpu_wheel.py" "$root/examples/digits/digits.onnx"
echo "The wheel for GPUs works."
