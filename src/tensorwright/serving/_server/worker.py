"""One process's life: load, listen, follow new versions, drain."""

import asyncio
import contextlib
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

from tensorwright._base.errors import InputError
from tensorwright.serving._core import Core
from tensorwright.serving._logs import log
from tensorwright.serving._options import Options
from tensorwright.serving._server.grpc import GrpcServer
from tensorwright.serving._server.http import HttpServer
from tensorwright.serving._server.ports import Ports

_TICK_SECONDS = 0.02
# For this long a busy connection is told to close, which loses no request that is on its way.
_FAREWELL_SECONDS = 0.2


@contextlib.contextmanager
def stopping_on_signals(stop: Callable[[], object]) -> Iterator[None]:
    """Call `stop` on SIGTERM or Ctrl-C. A second Ctrl-C ends the process at once."""

    def handle(number: int, frame: object) -> None:
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)
        stop()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Worker:
    """Both transports over one core, on one event loop."""

    def __init__(self, source: object, options: Options, ports: Ports) -> None:
        self._source, self._options, self._ports = source, options, ports
        self._stopping = False

    def stop(self) -> None:
        """Begin to drain. This may be called from any thread or from a signal handler."""
        self._stopping = True

    def run(self, on_ready: Callable[[], object]) -> None:
        """Serve until `stop` or a signal. Nothing listens until the models are warm."""
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            raise InputError("serve blocks, so call it outside the event loop, or in a thread.")
        with (
            stopping_on_signals(self.stop),
            contextlib.closing(Core(self._source, self._options)) as core,
            asyncio.Runner(loop_factory=_new_loop) as runner,
        ):
            if not self._stopping:
                runner.run(self._serve(core, on_ready))

    async def _serve(self, core: Core, on_ready: Callable[[], object]) -> None:
        self._ports.open()
        grpc, http = GrpcServer(core, self._ports.grpc_address), HttpServer(core)
        listening = asyncio.create_task(http.serve([self._ports.http]))
        while not (http.started or listening.done()):
            await asyncio.sleep(_TICK_SECONDS)
        if listening.done():
            await listening
        await grpc.start()
        watching = asyncio.create_task(_follow_versions(core))
        on_ready()
        while not (self._stopping or listening.done()):
            await asyncio.sleep(_TICK_SECONDS)
        watching.cancel()
        log("draining", requests=len(core.calls))
        core.draining = True
        grace = self._options.drain_timeout
        await asyncio.gather(grpc.stop(grace), _drain_http(http, listening, grace))


async def _drain_http(http: HttpServer, listening: asyncio.Task[None], grace: float) -> None:
    for listener in http.servers:
        listener.close()
    farewell = time.monotonic() + min(_FAREWELL_SECONDS, grace)
    while http.server_state.connections and time.monotonic() < farewell:
        await asyncio.sleep(_TICK_SECONDS)
    http.should_exit = True
    if (await asyncio.wait([listening], timeout=grace + _FAREWELL_SECONDS))[1]:
        log("drain_timed_out", logging.WARNING, requests=len(http.server_state.tasks))
        for connection in list(http.server_state.connections):
            connection.transport.abort()
    await listening


async def _follow_versions(core: Core) -> None:
    async with asyncio.TaskGroup() as retirements:
        while core.models.root and core.options.poll_interval:
            await asyncio.sleep(core.options.poll_interval)
            for retired in await asyncio.to_thread(core.models.refresh):
                retirements.create_task(_retire(core, retired.resources))


async def _retire(core: Core, resources: contextlib.ExitStack) -> None:
    """Free a version once no request can still be using it."""
    await core.outlast_calls()
    await asyncio.to_thread(resources.close)


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()
