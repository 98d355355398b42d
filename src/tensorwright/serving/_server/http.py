"""The HTTP listener: uvicorn, set up to run the application and to drain."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Iterator

import uvicorn

from tensorwright.serving._core import Core
from tensorwright.serving._logs import log
from tensorwright.serving._server.application import Application
from tensorwright.serving._server.connection import KEEP_ALIVE_SECONDS, Connection
from tensorwright.serving._server.ports import connection_limit

# While draining, replies say "connection: close" for this long before idle connections are closed.
# A busy client thus stops using its connection, and loses no request that was on its way.
_CLOSE_NOTICE_SECONDS = 0.2
_POLL_SECONDS = 0.02
_TICKS_BETWEEN_SWEEPS = 5  # uvicorn ticks ten times a second.


class HttpServer(uvicorn.Server):
    """uvicorn, without signal handlers of its own: `Server` stops both transports together."""

    def __init__(self, core: Core) -> None:
        self._core, options = core, core.options

        class LimitedConnection(Connection):
            max_connections = connection_limit(options)

        super().__init__(
            uvicorn.Config(
                Application(core),
                interface="asgi3",
                http=LimitedConnection,
                ws="none",
                lifespan="off",
                log_config=None,
                log_level=logging.WARNING,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
                ssl_certfile=options.tls_cert and os.fspath(options.tls_cert),
                ssl_keyfile=options.tls_key and os.fspath(options.tls_key),
            )
        )

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_BETWEEN_SWEEPS == 0:
            now, is_short = time.monotonic(), self._core.is_short_of_memory
            for connection in list(self.server_state.connections):
                assert isinstance(connection, Connection)
                connection.enforce_limits(now, is_short)
        return await super().on_tick(counter)

    async def drain(self, serving: asyncio.Task[None], grace: float) -> None:
        """Take no more connections, give requests `grace` seconds, and wait for `serve` to end."""
        for listener in self.servers:
            listener.close()
        notice_end = time.monotonic() + min(_CLOSE_NOTICE_SECONDS, grace)
        while self.server_state.connections and time.monotonic() < notice_end:
            await asyncio.sleep(_POLL_SECONDS)
        self.should_exit = True
        _, unfinished = await asyncio.wait([serving], timeout=grace + _CLOSE_NOTICE_SECONDS)
        if unfinished:
            log("drain_timed_out", logging.WARNING, requests=len(self.server_state.tasks))
            for connection in list(self.server_state.connections):
                connection.transport.abort()
        await serving
