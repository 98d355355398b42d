"""The machine code that walks a request's steps, and shares them between threads.

A thread first takes whole chunks for itself. When none is left, it helps with those that are still
running. The tasks of a step are divided into a share for each thread, so that each goes through
consecutive weights; a thread that has finished its own share takes from the others. Nobody ever
waits for a thread that has not arrived, only for a task that has begun.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

from tensorwright._compiler.llvm.assembly import Assembly, Register, module_text, select
from tensorwright._compiler.llvm.processor import Processor
from tensorwright._compiler.llvm.types import CACHE_LINE, INT64
from tensorwright._compiler.runtime.requests import WORD, Chunk, Request, Step

_SPINS_BEFORE_YIELDING = 512
_SPINS_BEFORE_SLEEPING = 1024
"""Some hundreds of microseconds, which bridges the Python between two requests."""
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_BUSY = 1
"""Set in a mailbox, beside the request's address, while its helper works."""


def word(record: Register, index: int | Register) -> Register:
    return record.code.load(record + index * WORD, INT64)


def ceiling(dividend: Register, divisor: Register | int) -> Register:
    return (dividend + divisor - 1) / divisor


def driver_text(processor: Processor) -> str:
    """`lead(request, mailboxes, count)` runs a request, and `linger(mailbox)` helps with some."""
    functions = {"lead": (_lead, 3), "linger": (_linger, 1), "work": (_work, 1)}
    module = {}
    for name, (emit, parameters) in (functions | {"run_chunk": (_run_chunk, 3)}).items():
        module[name] = code = Assembly(processor, parameters)
        emit(code)
    return module_text(module)


def _relax(spins: Register) -> None:
    """With more threads than cores, the one that is waited for needs the core."""
    code = spins.code
    code.pause()
    with code.when(spins >= _SPINS_BEFORE_YIELDING):
        # By name, since an address would make the text, and so its key in the cache, differ.
        code.declarations.add(f"declare i32 @{_YIELD}()")
        code.emit(f"call i32 @{_YIELD}()")


def _wait_while(code: Assembly, condition: Callable[[], Register]) -> None:
    def spin(state: Sequence[Register]) -> list[Register]:
        _relax(state[0])
        return [state[0] + 1]

    code.repeat([code.constant(0)], lambda _: condition(), spin)


def _lead(code: Assembly) -> None:
    request, mailboxes, count = code.parameters
    end = mailboxes + count * CACHE_LINE
    with code.loop(mailboxes, end, CACHE_LINE) as mailbox:
        code.compare_and_swap(mailbox, 0, request)
    code.call(code.address_of("work"), request)
    with code.loop(mailboxes, end, CACHE_LINE) as mailbox:
        code.compare_and_swap(mailbox, request, 0)
        _wait_while(code, lambda: code.load_shared(mailbox).equals(request | _BUSY))


def _linger(code: Assembly) -> None:
    [mailbox] = code.parameters

    def poll(state: Sequence[Register]) -> list[Register]:
        request = code.load_shared(mailbox)
        is_posted = ~request.equals(0) & (request & _BUSY).equals(0)
        with (
            code.when(is_posted),
            code.when(code.compare_and_swap(mailbox, request, request | _BUSY)),
        ):
            code.call(code.address_of("work"), request)
            code.store_shared(mailbox, 0)
        _relax(state[0])
        return [select(is_posted, 0, state[0] + 1)]

    code.repeat([code.constant(0)], lambda state: state[0] < _SPINS_BEFORE_SLEEPING, poll)


def _work(code: Assembly) -> None:
    [request] = code.parameters
    chunks, chunk_bytes = (
        request + word(request, Request.CHUNKS),
        word(request, Request.CHUNK_BYTES),
    )
    count, run_chunk = word(request, Request.CHUNK_COUNT), code.address_of("run_chunk")
    thread = code.fetch_add(request + Request.NEXT_THREAD * WORD, 1)
    scratch_bytes = word(request, Request.SCRATCH_BYTES)
    scratch = request + word(request, Request.SCRATCH) + thread * scratch_bytes
    first = code.fetch_add(request + Request.NEXT_CHUNK * WORD, 1)
    with code.when(first < count):
        number = code.fetch_add(request + Request.NEXT_ARENA * WORD, 1)
        arena = (
            request + word(request, Request.ARENAS) + number * word(request, Request.ARENA_BYTES)
        )

        def own(state: Sequence[Register]) -> list[Register]:
            chunk = chunks + state[0] * chunk_bytes
            for row in (Chunk.FIRST_ROW, Chunk.END_ROW):
                code.store(chunk + row * WORD, word(chunk, row) + word(request, Request.ROWS))
            code.store(chunk + Chunk.REQUEST * WORD, request)
            code.store_shared(chunk + Chunk.ARENA * WORD, arena)
            code.call(run_chunk, chunk, thread, scratch)
            code.store_shared(chunk + Chunk.FINISHED * WORD, 1)
            return [code.fetch_add(request + Request.NEXT_CHUNK * WORD, 1)]

        code.repeat([first], lambda state: state[0] < count, own)
    with code.loop(chunks, chunks + count * chunk_bytes, chunk_bytes) as chunk:
        _wait_while(code, lambda: code.load_shared(chunk + Chunk.ARENA * WORD).equals(0))
        with code.when(code.load_shared(chunk + Chunk.FINISHED * WORD).equals(0)):
            code.call(run_chunk, chunk, thread, scratch)


def _run_chunk(code: Assembly) -> None:
    chunk, thread, scratch = code.parameters
    request = word(chunk, Chunk.REQUEST)
    threads, done = word(request, Request.THREADS), chunk + Chunk.TASKS_DONE * WORD
    sharers = ceiling(threads, word(request, Request.CHUNK_COUNT))

    def run_step(number: Register, state: Sequence[Register]) -> list[Register]:
        step = word(request, Request.STEPS) + number * word(request, Request.STEP_BYTES)
        first, end = (word(chunk, row) for row in (Chunk.FIRST_ROW, Chunk.END_ROW))
        column, parts = word(step, Step.EXTENT), word(step, Step.PARTS)
        units = (word(end + column, 0) - word(first + column, 0)) * word(step, Step.UNITS)
        granule = word(step, Step.GRANULE)
        granules = ceiling(units, granule)
        fewest = ceiling(granules, word(step, Step.MOST_GRANULES)).at_least(1)
        cuts = ceiling(sharers, fewest).at_most(parts)
        cuts = cuts.at_least(ceiling(parts, word(step, Step.MOST_PARTS)))
        # Every thread gets as many tasks as the others.
        enough = ceiling(threads, cuts)
        ranges = (ceiling(fewest, enough) * enough).at_most(granules)
        tasks = ranges * cuts

        def run_task(task: Register) -> None:
            at = task / cuts
            low, high = (granules * (at + offset) / ranges * granule for offset in (0, 1))
            own = (parts * (task - at * cuts + offset) / cuts for offset in (0, 1))
            with code.when(code.load_shared(request + Request.STOP * WORD).equals(0)):
                arguments = low, high.at_most(units), *own, scratch
                code.call(word(step, Step.KERNEL), step, chunk, *arguments)

        def take_share(turn: Register, finished: Sequence[Register]) -> Sequence[Register]:
            share = select(turn < threads, turn, turn - threads)
            claims = chunk + Chunk.CLAIMS * WORD + share * CACHE_LINE
            low, high = (tasks * (share + offset) / threads for offset in (0, 1))
            return [_claim_each(claims, state[0] + low, high - low, finished[0],
                                lambda index: run_task(low + index))]  # fmt: skip

        [finished] = code.count(thread, thread + threads, 1, take_share, [code.constant(0)])
        with code.when(finished > 0):
            code.fetch_add(done, finished)
        total = state[0] + tasks
        _wait_while(code, lambda: code.load_shared(done) < total)
        return [total]

    zero = code.constant(0)
    code.count(zero, word(request, Request.STEP_COUNT), 1, run_step, [zero])


def _claim_each(
    claims: Register,
    first: Register,
    count: Register,
    finished: Register,
    run: Callable[[Register], None],
) -> Register:
    """Run the unclaimed tasks of a share, and add their number to `finished`.

    Tasks are numbered through all the steps, and `claims` holds one more than the last that was
    claimed. So it needs no resetting, and a thread that is steps behind finds nothing to claim.
    """
    code = claims.code

    def attempt(state: Sequence[Register]) -> list[Register]:
        seen, task = state[0], state[0].at_least(first)
        is_ours = code.compare_and_swap(claims, seen, task + 1)
        with code.when(is_ours):
            run(task - first)
        return [code.load_shared(claims), select(is_ours, state[1] + 1, state[1])]

    start = [code.load_shared(claims), finished]
    return code.repeat(start, lambda state: state[0].at_least(first) < first + count, attempt)[1]
