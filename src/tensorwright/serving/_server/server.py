"""`Server`: one process that loads the models, listens, follows new versions and drains."""

import asyncio
import contextlib
import sys
from collections.abc import Callable

from tensorwright._base.errors import InputError
from tensorwright.serving._core import Core
from tensorwright.serving._logs import log
from tensorwright.serving._options import Options
from tensorwright.serving._server.grpc import GrpcServer
from tensorwright.serving._server.http import HttpServer
from tensorwright.serving._server.ports import Ports
from tensorwright.serving._server.signals import stopping_on_signals

_TICK_SECONDS = 0.02


class Server:
    """The HTTP and gRPC listeners over one core, on one event loop."""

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
            contextlib.closing(Core(self._source, self._options, lambda: self._stopping)) as core,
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
        log("draining", requests=len(core.requests))
        core.draining = True
        grace = self._options.drain_timeout
        await asyncio.gather(grpc.stop(grace), http.drain(listening, grace))


async def _follow_versions(core: Core) -> None:
    async with asyncio.TaskGroup() as retirements:
        while core.models.has_paths and core.options.poll_interval:
            await asyncio.sleep(core.options.poll_interval)
            for retired in await asyncio.to_thread(core.models.refresh):
                retirements.create_task(_retire(core, retired.resources))


async def _retire(core: Core, resources: contextlib.ExitStack) -> None:
    """Free a version once no request can still be using it."""
    await core.wait_for_requests()
    await asyncio.to_thread(resources.close)


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()
