"""Devices, which ONNX Runtime calls execution providers."""

import io
import logging
from contextlib import redirect_stdout
from functools import cache
from typing import Any, TypeAlias

import onnx_ir as ir

from tensorwright._base.errors import ModelError, listing
from tensorwright._base.extras import import_engine
from tensorwright._engines.device_names import parse_device
from tensorwright._engines.onnxruntime.session import CPU
from tensorwright._onnx.nodes import walk
from tensorwright._onnx.types import INTEGERS, T

Provider: TypeAlias = tuple[str, dict[str, object]]
"""A provider's name and options."""

_CUDA = "CUDAExecutionProvider"
_GPU_PROVIDERS = (_CUDA, "MIGraphXExecutionProvider")
_log = logging.getLogger("tensorwright")


def providers_for(device: str) -> list[Provider]:
    """The providers of a session on `device`, best first."""
    kind, index = parse_device(device)
    if kind == "cpu" and not index:
        return [(CPU, {})]
    installed = import_engine("onnxruntime").get_available_providers()
    provider = next((name for name in _GPU_PROVIDERS if name in installed), None)
    if kind != "gpu" or provider is None:
        fix = _how_to_install() if kind == "gpu" else 'Use "cpu" or "gpu".'
        raise ModelError(
            f"ONNX Runtime has no device {device!r}: its providers are {listing(installed)}. {fix}"
        )
    options: dict[str, object] = {"device_id": index or 0}
    if provider == _CUDA:
        _load_cuda_libraries()
        options["use_tf32"] = 0  # By default, float32 products keep only 10 bits of mantissa.
    return [(provider, options), (CPU, {})]


def check_placement(session: Any, model: ir.Model, provider: str, device: str) -> None:
    """Raise if the session fell back on the CPU whole, and warn if it left work there."""
    if provider not in session.get_providers():
        missing = _load_cuda_libraries() if provider == _CUDA else ""
        raise ModelError(
            f"ONNX Runtime could not start {provider} for device {device!r}. "
            f"Check its driver and libraries. {missing}".rstrip()
        )
    # It computes sizes and indices on the CPU on purpose, since that is where they are read.
    indices = {
        node.name
        for node in walk(model.graph)
        if all(value.dtype in INTEGERS or value.dtype == T.BOOL for value in node.outputs)
    }
    left = [
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != provider
        for node in part.get_nodes()
        if node.name not in indices
    ]
    if left:
        operators = listing(dict.fromkeys(left))
        _log.warning("ONNX Runtime runs %s on the CPU, and not on %r.", operators, device)


@cache
def _load_cuda_libraries() -> str:
    """Load those that pip installed, which are not on the system's path. Returns what failed."""
    with redirect_stdout(io.StringIO()) as printed:
        import_engine("onnxruntime").preload_dlls()
    return " ".join(printed.getvalue().splitlines()[:1])


def _how_to_install() -> str:
    # Both wheels write the same folder. Removing the CPU's would have the next install restore it.
    version = import_engine("onnxruntime").__version__
    return (
        "Leave onnxruntime installed, and lay the GPU's wheel over it: "
        f'`pip install "onnxruntime-gpu[cuda,cudnn]=={version}"`. If that is installed already, '
        "the CPU's has overwritten it, so add `--force-reinstall --no-deps`."
    )
