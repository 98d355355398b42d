"""Answering a request: its handler decodes it, the model runs, and the reply is encoded."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Generic, TypeAlias, TypeVar

from tensorwright._base.errors import TimeoutError
from tensorwright._runtime.arguments import choose_outputs
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor import wrap
from tensorwright._tensor.incoming import Array
from tensorwright._tensor.tensor import from_record, to_record
from tensorwright._wire import Record
from tensorwright.dtypes import Map
from tensorwright.serving._core.context import LARGE_BYTES, RequestContext
from tensorwright.serving._core.servable import Servable
from tensorwright.serving._status import Status, StatusError

M = TypeVar("M")
R = TypeVar("R")
Records: TypeAlias = dict[str, Record]
WaitForDisconnect: TypeAlias = Callable[[], Coroutine[Any, Any, object]]


@dataclass(slots=True)
class Prediction(Generic[R]):
    """A handler's order to run a model, with the function that encodes the outputs."""

    model: Servable
    inputs: Records
    outputs: Sequence[str]
    """The outputs wanted. Naming none asks for all."""
    reply: Callable[[Records], R]
    timeout: float | None = None


async def answer(
    context: RequestContext,
    handler: Callable[[RequestContext, M], R | Prediction[R]],
    message: M,
    size: int,
    disconnect: WaitForDisconnect | None = None,
) -> R:
    """Give a message of `size` bytes to its handler, and run the prediction if it returns one.

    `disconnect` returns when the client has gone, for transports that do not cancel the task.
    """
    context.core.requests.add(context)
    is_large = size >= LARGE_BYTES
    if is_large:
        request = await context.offload(handler, context, message)
    else:
        request = handler(context, message)
    if not isinstance(request, Prediction):
        return request
    model = request.model
    outputs = choose_outputs(model.outputs, request.outputs or None)
    arrays = await context.offload(_check_inputs, request) if is_large else _check_inputs(request)
    results = model.run_inline(arrays, outputs)
    if results is None:
        # A short message can decode to a large tensor, which stays in memory while it waits.
        context.hold_at_least(sum(array.nbytes for array in arrays.values()))
        results = await _run_queued(context, request, arrays, outputs, disconnect)
    records, reply_size = {}, 0
    for name, array in zip(outputs, results, strict=True):
        dtype = model.outputs[name].dtype
        records[name] = to_record(wrap(dtype, array)) if dtype is Map else (dtype, array)
        reply_size += array.nbytes
    reply: Callable[[Records], R] = request.reply
    return await context.offload(reply, records) if reply_size >= LARGE_BYTES else reply(records)


async def _run_queued(
    context: RequestContext,
    request: Prediction[R],
    arrays: Arrays,
    outputs: tuple[str, ...],
    disconnect: WaitForDisconnect | None,
) -> list[Array]:
    """Wait for the model's threads, until the deadline passes or the client leaves."""
    loop, scheduler = asyncio.get_running_loop(), request.model.scheduler
    queued = scheduler.submit(arrays, outputs)
    watchers: list[asyncio.TimerHandle | asyncio.Task[None]] = []

    async def cancel_after(disconnect: WaitForDisconnect) -> None:
        await disconnect()
        queued.complete(StatusError(Status.CANCELLED, "The client left before the reply."))

    try:
        if timeouts := [t for t in (request.timeout, context.core.options.timeout) if t]:
            late = TimeoutError(f"The request passed its deadline of {min(timeouts):g} s.")
            remaining = context.start + min(timeouts) - perf_counter()
            watchers.append(loop.call_later(max(remaining, 0), queued.complete, late))
        if disconnect:
            watchers.append(loop.create_task(cancel_after(disconnect)))
        result = await queued.future
    finally:
        scheduler.withdraw(queued)
        for watcher in watchers:
            watcher.cancel()
    if isinstance(result, Exception):
        raise result
    return result


def _check_inputs(request: Prediction[Any]) -> Arrays:
    fields, given = request.model.inputs, {}
    for name, (dtype, array) in request.inputs.items():
        if not array.flags.aligned:  # It is a view of the message's bytes, at any offset.
            array = array.copy()
        is_plain = dtype._bits and name in fields and fields[name].dtype is dtype
        given[name] = array if is_plain else from_record((dtype, array))
    return request.model.checker.check(given)
