"""What scores a table: a model, a session or a function, however it was given."""

import hashlib
import inspect
import math
import sys
from contextlib import suppress
from typing import Any

from tensorwright._model import Model
from tensorwright._runtime.function import Function
from tensorwright._runtime.references import Target, imported, parse_reference
from tensorwright._runtime.session import Session, core_of
from tensorwright._sources.options import ModelOptions


def resolve_target(given: Any, options: ModelOptions | None = None) -> Target:
    """From any source, from `module:object`, or from Ray's object store."""
    ray = sys.modules.get("ray")
    source = ray.get(given) if ray and isinstance(given, ray.ObjectRef) else given
    if reference := parse_reference(source):
        source = imported(*reference)
    options = options or ModelOptions()
    name = given if reference else f"this {type(source).__name__}"
    if isinstance(source, Session | Function):
        options.refuse(name)
        return source
    return options.make(source, name)


def model_of(target: Target) -> Model | None:
    if isinstance(target, Session):
        return core_of(target).step
    return target if isinstance(target, Model) else None


def identity_of(target: Target) -> str:
    """A hash of a model's content, or of a function's name, signature and source."""
    if not isinstance(target, Function):
        return (core_of(target).step if isinstance(target, Session) else target)._digest
    code: Any = target.function if inspect.isroutine(target.function) else type(target.function)
    parts = [code.__qualname__, repr(target.signature)]
    with suppress(OSError, TypeError):
        parts.append(inspect.getsource(code))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def actor_threads() -> int | None:
    """The CPUs that Ray gave this process, if it is one of Ray's workers."""
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized()):
        return None
    context = ray.get_runtime_context()
    if context.worker.mode != ray.WORKER_MODE:
        return None
    return max(1, math.floor(float(context.get_assigned_resources().get("CPU", 1))))
