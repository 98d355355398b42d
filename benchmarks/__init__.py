"""The benchmarks. This runs before any of them imports an engine."""

import os
import tempfile

for _switch in ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ[_switch] = "1"

# Benchmarks start untuned, and leave the user's tuning cache alone.
_CACHE = tempfile.TemporaryDirectory(prefix="tensorwright-")
os.environ["TENSORWRIGHT_CACHE"] = _CACHE.name
