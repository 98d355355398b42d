import asyncio
import contextlib
import threading
import time

import pytest

import tensorwright as tw
from tensorwright._runtime.thread_pools import thread_pool
from tests.support.engines import NATIVE_ENGINES
from tests.support.models import NEGATE, parse

# Hours of work for any engine, in steps that take milliseconds.
ENDLESS = """(int64 steps, float[300, 300] x) => (float[300, 300] y) <bool go = {1}> {
    y = Loop(steps, go, x)
        <body = step (int64 i, bool c, float[300, 300] a) => (bool d, float[300, 300] b)
        { d = Identity(c) square = MatMul(a, a) b = Tanh(square) }>
}"""
LONG_CHAIN = "(float[n, n] x0) => (float[n, n] x400) {{ {} }}".format(
    " ".join(f"x{i + 1} = MatMul(x{i}, x0)" for i in range(400))
)


@pytest.fixture(params=NATIVE_ENGINES)
def slow_call(request):
    """A session, and inputs that it would need over a minute for."""
    with tw.Session(parse(LONG_CHAIN), request.param, threads=1) as session:
        yield session, session.signature.example({"n": 2400})
        assert session.run(([[1]],))["x400"].tolist() == [[1]]


def wait_until_idle(session):
    """A call that is not stopped outlasts the test's timeout."""
    while session.scope._uses:
        time.sleep(0.01)


def wait_for(task, how):
    async def awaited():
        return await task

    return task.run() if how == "run" else asyncio.run(awaited())


both_ways = pytest.mark.parametrize("how", ["run", "await"])


@both_ways
def test_a_task_is_lazy_and_repeatable(how):
    values, seen = [1], []
    task = tw.Session(parse(NEGATE)).task({"x": values}).map(lambda out: out["y"].tolist())
    task = task.map(lambda result: seen.append(result) or len(seen)).timeout(600)
    assert seen == []
    values.append(2)
    assert (wait_for(task, how), wait_for(task, how)) == (1, 2)
    assert seen == [[-1, -2]] * 2


@pytest.mark.timeout(60)
@both_ways
def test_a_timeout_stops_the_engine(slow_call, how):
    session, inputs = slow_call
    with pytest.raises(TimeoutError, match=r"0\.2 s") as raised:
        wait_for(session.task(inputs, timeout=0.2), how)
    assert isinstance(raised.value, tw.TimeoutError)
    wait_until_idle(session)


@pytest.mark.timeout(60)
def test_cancelling_stops_the_engine_and_the_loop_stays_free(slow_call):
    session, inputs = slow_call

    async def scenario():
        running = asyncio.ensure_future(session.task(inputs))
        while not session.scope._uses:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)  # Only so that the engine has likely begun.
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(scenario())
    wait_until_idle(session)


def test_a_timeout_stops_a_loop():
    session = tw.Session(parse(ENDLESS))
    with pytest.raises(tw.TimeoutError):
        session.run({**session.signature.example(), "steps": 10**9}, timeout=0.1)
    wait_until_idle(session)


@both_ways
def test_a_timeout_releases_the_caller_before_the_work_ends(how):
    release = threading.Event()
    task = tw.Session(parse(NEGATE)).task(([1],)).map(lambda _: release.wait())
    try:
        with pytest.raises(tw.TimeoutError):
            wait_for(task.timeout(0.05), how)
    finally:
        release.set()


def test_a_timeout_includes_queueing():
    release, task = threading.Event(), tw.Session(parse(NEGATE)).task(([1],))
    pool = thread_pool("await")
    for _ in range(pool._max_workers):
        pool.submit(release.wait)
    try:
        with pytest.raises(tw.TimeoutError):
            wait_for(task.timeout(0.05), "await")
    finally:
        release.set()


@both_ways
@pytest.mark.parametrize(
    ("error", "times", "attempts", "succeeds"),
    [
        (tw.RunError, 5, 3, True),
        (tw.TimeoutError, 1, 2, False),
        (tw.InputError, 5, 1, False),
        (tw.ShapeError, 5, 1, False),
        (tw.DTypeError, 5, 1, False),
        (tw.ClosedError, 5, 1, False),
    ],
)
def test_retry_repeats_only_what_may_succeed(how, error, times, attempts, succeeds):
    calls = []

    def fail_twice(_):
        calls.append(None)
        if len(calls) <= 2:
            raise error("not yet")

    task = tw.Session(parse(NEGATE)).task(([1],)).map(fail_twice).retry(times, delay=0.001)
    with contextlib.nullcontext() if succeeds else pytest.raises(error):
        wait_for(task, how)
    assert len(calls) == attempts


class Resource:
    def __init__(self, log, name, error=None):
        self.log, self.name, self.error = log, name, error

    def close(self):
        self.log.append(self.name)
        if self.error:
            raise self.error


def test_a_scope_frees_everything_once_in_reverse_order():
    freed, scope = [], tw.Scope()
    for name, error in (("first", None), ("second", OSError()), ("third", None)):
        scope.own(Resource(freed, name, error))
    with pytest.raises(OSError):
        scope.close()
    scope.close()
    assert freed == ["third", "second", "first"] and scope.closed
    with pytest.raises(tw.ClosedError):
        scope.own(Resource(freed, "late"))
    assert freed[-1] == "late"


def test_a_scope_waits_for_the_last_call():
    freed, scope = [], tw.Scope()
    scope.own(Resource(freed, "engine"))
    with scope._in_use():
        scope.close()
        assert freed == []
    assert freed == ["engine"]
