"""Answering a request: its handler decodes it, the model runs, and the reply is encoded."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, Generic, TypeAlias, TypeVar

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import (
    DecodeError,
    DTypeError,
    Error,
    InputError,
    ModelError,
    TimeoutError,
    with_context,
)
from tensorwright._runtime.arguments import choose_outputs
from tensorwright._runtime.batching import Outcome
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor import Field, Tensor, tensor, wrap
from tensorwright._tensor.tensor import from_record, to_record
from tensorwright._wire import Record
from tensorwright.dtypes import Boolean, Map, String
from tensorwright.serving._core.context import LARGE_BYTES, RequestContext
from tensorwright.serving._core.memory import STRING_BYTES
from tensorwright.serving._core.scheduler import Blocks, Work, result_bytes
from tensorwright.serving._core.servable import Servable
from tensorwright.serving._status import Status, StatusError

M = TypeVar("M")
R = TypeVar("R")
Tensors: TypeAlias = dict[str, Record]
WaitForDisconnect: TypeAlias = Callable[[], Coroutine[Any, Any, object]]
SendEvents: TypeAlias = Callable[[bytes], Awaitable[None]]


@dataclass(slots=True)
class Prediction(Generic[R]):
    """A handler's order to run a model, with the function that encodes the outputs."""

    model: Servable
    inputs: Tensors
    outputs: Sequence[str]
    """The outputs wanted. Naming none asks for all."""
    reply: Callable[[Tensors], R]
    timeout: float | None = None


@dataclass(slots=True)
class RowPrediction(Generic[R]):
    """An order to run rows that need not have one shape. It asserts that they are independent."""

    model: Servable
    blocks: Blocks
    """Checked rows, as `Batcher.start` takes them."""
    reply: Callable[[list[Outcome]], R]
    """Encodes all of the model's outputs."""
    timeout: float | None = None


@dataclass(slots=True)
class Generation(Generic[R]):
    """An order to drive a model's generator, on one of the model's threads."""

    model: Servable
    run: Callable[[Callable[[bytes], None], Cancellation], R]
    """Makes the reply. It gets a function that sends an event ahead, from any thread."""
    timeout: float | None = None


Order: TypeAlias = Prediction[R] | RowPrediction[R] | Generation[R]
Handler: TypeAlias = Callable[[RequestContext, M], R | Order[R]]
_Decoded: TypeAlias = tuple[R | Order[R], Any, tuple[str, ...]]


async def answer(
    context: RequestContext,
    handler: Handler[M, R],
    message: M,
    size: int,
    disconnect: WaitForDisconnect | None = None,
    send_events: SendEvents | None = None,
) -> R:
    """Give a message of `size` bytes to its handler, and run the prediction if it returns one.

    `disconnect` returns when the client has gone, for transports that do not cancel the task.
    `send_events` is for those that can send a `Generation`'s events.
    """
    core = context.core
    core.requests.add(context)
    decoded: _Decoded[R] | None = None
    if size < LARGE_BYTES:
        context.limits = core.inline_limits
        try:
            decoded = _decode(context, handler, message)
        except DecodeError:  # A short message may ask for a large tensor, as by TensorFlow's fill.
            context.limits, size = core.options.limits, core.options.limits.max_bytes
    if decoded is None:
        decoded = await context.offload(size, _decode, context, handler, message)
        assert decoded is not None
    request, work, outputs = decoded
    if isinstance(request, RowPrediction):
        outcomes: list[Outcome] = await _run_queued(context, request, work, outputs, disconnect)
        context.hold_reply(size := result_bytes(outcomes))
        return await context.offload(size, request.reply, outcomes)
    if isinstance(request, Generation):
        assert send_events
        return await _generate(context, request, disconnect, send_events)
    if not isinstance(request, Prediction):
        return request
    model = request.model
    results = model.run_inline(work, outputs)
    if results is None:
        results = await _run_queued(context, request, work, outputs, disconnect)
    records, reply_size = {}, 0
    for name, array in zip(outputs, results, strict=True):
        dtype = model.outputs[name].dtype
        records[name] = to_record(wrap(dtype, array)) if dtype is Map else (dtype, array)
        reply_size += array.nbytes
    reply: Callable[[Tensors], R] = request.reply
    if max(size, reply_size) < LARGE_BYTES:  # A reply may repeat the request's documents.
        return reply(records)
    context.hold_reply(reply_size)
    return await context.offload(reply_size, reply, records)


def _decode(context: RequestContext, handler: Handler[M, R], message: M) -> _Decoded[R]:
    """The handler's result and, if that is a prediction, its checked inputs and its outputs."""
    request = handler(context, message)
    if isinstance(request, Prediction):
        outputs = choose_outputs(request.model.outputs, request.outputs or None)
        return request, request.model.seeded(_check_inputs(context, request)), outputs
    if isinstance(request, RowPrediction):
        try:
            request.model.row_batcher.axis.refuse_mixing(request.model.outputs)
        except ModelError as error:  # The model is sound, and other routes can run it.
            raise InputError(f"{error} The routes for tensors run each request whole.") from None
        return request, [*map(request.model.seeded, request.blocks)], tuple(request.model.outputs)
    return request, None, ()


async def _generate(
    context: RequestContext,
    request: Generation[R],
    disconnect: WaitForDisconnect | None,
    send_events: SendEvents,
) -> R:
    """Pass events on while the order runs. A slow reader never holds up the model."""
    loop, events = asyncio.get_running_loop(), list[bytes]()
    changed = asyncio.Event()

    def arrive(event: bytes) -> None:
        events.append(event)
        changed.set()

    def send(event: bytes) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(arrive, event)

    work = partial(request.run, send)
    running: asyncio.Task[R] = loop.create_task(_run_queued(context, request, work, (), disconnect))
    running.add_done_callback(lambda _: changed.set())
    try:
        while events or not running.done():
            await changed.wait()
            changed.clear()
            if waiting := b"".join(events):
                events.clear()
                await send_events(waiting)
        return running.result()
    finally:
        running.cancel()


async def _run_queued(
    context: RequestContext,
    request: Order[R],
    work: Work,
    outputs: tuple[str, ...],
    disconnect: WaitForDisconnect | None,
) -> Any:
    """Wait for the model's threads, until the deadline passes or the client leaves."""
    loop, scheduler = asyncio.get_running_loop(), request.model.scheduler
    # A short message can decode to a large tensor, which stays in memory while it waits.
    blocks = [] if callable(work) else work if isinstance(work, list) else [work]
    context.hold_at_least(sum(array.nbytes for block in blocks for array in block.values()))
    memory = request.model.memory_for(work, outputs)
    queued = scheduler.submit(work, outputs, memory, is_large=request.model.is_large(work))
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


def _check_inputs(context: RequestContext, request: Prediction[Any]) -> Arrays:
    fields, given, strings = request.model.inputs, dict[str, object](), 0
    for name, (dtype, array) in request.inputs.items():
        if dtype is String:
            strings += array.size
            context.core.parse_limits._check_bytes(strings * STRING_BYTES)
        if not array.flags.aligned:  # It is a view of the message's bytes, at any offset.
            array = array.copy()
        if not (dtype._bits and (field := fields.get(name)) and not field._container):
            given[name] = from_record((dtype, array))
        else:
            given[name] = array if field.dtype is dtype else _converted((dtype, array), field)
    return request.model.checker.check(given)


def _converted(record: Record, field: Field) -> Tensor[Any]:
    """The rule for incoming data, without its advice, which is for Python."""
    numbers = from_record(record)
    try:
        return tensor(numbers, field.dtype, copy=False)
    except DTypeError:
        raise DTypeError(
            f"Input {field.name!r}: Expected {field.dtype}, got {numbers.dtype}. Send it as "
            f"{field.dtype}{', with 1 for true and 0 for false' * (numbers.dtype is Boolean)}."
        ) from None
    except Error as error:
        raise with_context(f"Input {field.name!r}", error) from None
