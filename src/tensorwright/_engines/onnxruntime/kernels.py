"""Which operators, versions and types ONNX Runtime has a CPU kernel for."""

from collections import defaultdict
from functools import cache
from typing import Any

from tensorwright._base.extras import import_engine
from tensorwright._engines.onnxruntime.session import CPU

_OPEN_ENDED = 2**31 - 1


def has_operator(domain: str, op_type: str) -> bool:
    """Whether it has a kernel for any version of the operator."""
    return (domain, op_type) in _kernels()


@cache
def newest_opset() -> int:
    """The last main opset that it loads."""
    main = (kernels for (domain, _), kernels in _kernels().items() if not domain)
    return int(max(kernel.version_range[0] for kernels in main for kernel in kernels))


@cache
def _kernels() -> dict[tuple[str, str], list[Any]]:
    bindings, listed = import_engine("onnxruntime.capi._pybind_state"), defaultdict(list)
    # Every other provider falls back on the CPU's. Asking for all of them would load each one's
    # libraries, and the GPU's wheel crashes if TensorRT's are missing.
    for kernel in bindings.get_registered_ep_kernel_defs(CPU):
        listed[kernel.domain, kernel.op_name].append(kernel)
    return dict(listed)


@cache
def has_kernel(
    domain: str, op_type: str, version: int, bound: frozenset[tuple[str, bool, str]]
) -> bool:
    """Whether it has one for this version of the operator, and for types from `bindings`."""
    for kernel in _kernels().get((domain, op_type), ()):
        first, last = kernel.version_range
        if first != version and not first < version <= last < _OPEN_ENDED:
            continue
        takes = kernel.type_constraints
        # Where float16 has no kernel, it casts to float32 by itself.
        for substitute in ("float16", "float"):
            if all(
                spelled.replace("(float16", f"({substitute}") in takes[variable]
                for variable, _, spelled in bound
                if variable in takes
            ):
                return True
    return False
