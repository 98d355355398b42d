#!/usr/bin/env bash
# Run tests on an emulated Neoverse N1, which has NEON and the dot product.
# Usage: scripts/test_on_arm.sh [PYTEST-ARGUMENTS]
# It needs micromamba, and Debian's qemu-user, libc6-arm64-cross and libstdc++6-arm64-cross.
set -euo pipefail
cd "$(dirname "$0")/.."
arm=$PWD/.venv-arm
if [ ! -e "$arm/root/proc/cpuinfo" ]; then
    micromamba create --yes --quiet --prefix "$arm" --platform linux-aarch64 \
        --channel conda-forge python=3.11
    .venv/bin/uv pip install --quiet --target "$arm/site" --compile-bytecode --python .venv \
        --python-platform aarch64-manylinux_2_28 --constraint constraints.txt \
        --requirement pyproject.toml hypothesis pytest pytest-timeout
    mkdir -p "$arm/root/proc"
    ln -sfn /usr/aarch64-linux-gnu/lib "$arm/root/lib"
    # LLVM and ONNX Runtime read this file, and qemu would show them the host's.
    for core in $(seq 0 $(($(nproc) - 1))); do
        printf 'processor\t: %s\nFeatures\t: fp asimd crc32 atomics asimddp\n' "$core"
        printf 'CPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd0c\n\n'
    done >"$arm/root/proc/cpuinfo"
fi
[ $# -gt 0 ] || set -- tests/compiler/test_{transformers,precision,operators,convolutions}.py
export PYTHONPATH=$arm/site:src ORT_DISABLE_TELEMETRY=1
exec qemu-aarch64 -L "$arm/root" -cpu neoverse-n1 "$arm/bin/python3.11" -m pytest "$@"
