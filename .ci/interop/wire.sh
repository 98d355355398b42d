#!/usr/bin/env bash
# TensorFlow, onnx and both Hydrospheres read what we write, and the codecs pass on protobuf 6.
set -euo pipefail
cd "$(dirname "$0")/../.."

tensorflow=$(scripts/environment.sh tensorflow)
HYDROSPHERE2_PYTHON=$(scripts/environment.sh hydrosphere2 3.7)
HYDROSPHERE3_PYTHON=$(scripts/environment.sh hydrosphere3 3.8)
export HYDROSPHERE2_PYTHON HYDROSPHERE3_PYTHON

"$tensorflow" -m pytest -q tests/interop/wire tests/wire --ignore tests/wire/test_schema.py
"$(scripts/environment.sh fuzz)" -m fuzz.decoders -seed=1 -runs=100000 -verbosity=0
"$(scripts/environment.sh fuzz)" -m fuzz.trees -seed=1 -runs=1000 -verbosity=0
