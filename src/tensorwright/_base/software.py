"""Which code is running, so that nothing that other code stored is taken for its own."""

import functools
import hashlib
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_DEPENDENCIES = (
    "llvmlite",
    "ml_dtypes",
    "numpy",
    "onnx",
    "onnx_ir",
    "onnxruntime",
    "PIL",
    "tokenizers",
)
_IMPORTED_AT = time.time_ns()


@functools.cache
def software() -> str:
    """A hash of the library's own source, and of the versions of what it stores the work of."""
    hashed, is_edited = hashlib.sha256(sys.version.encode()), False
    for folder, inner, names in os.walk(_PACKAGE):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        for name in sorted(names):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (it is quicker)
                hashed.update(name.encode() + file.read())
                is_edited |= _IMPORTED_AT < os.fstat(file.fileno()).st_ctime_ns <= time.time_ns()
    if is_edited:  # Modules that were imported before the edit are not what was hashed.
        hashed.update(os.urandom(16))
    hashed.update(repr(_installed()).encode())
    return hashed.hexdigest()


def _installed() -> list[str]:
    """Such as `numpy-2.4.6.dist-info`. `importlib.metadata` would take ten times as long."""
    specs = (find_spec(name) for name in _DEPENDENCIES)
    folders = {Path(spec.origin).parents[1] for spec in specs if spec and spec.origin}
    prefixes = tuple(name.lower() for name in _DEPENDENCIES)
    names = (name for folder in folders for name in os.listdir(folder))  # noqa: PTH208
    return sorted(name for name in names if name.lower().startswith(prefixes))
