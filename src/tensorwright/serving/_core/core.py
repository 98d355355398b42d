"""`Core`: the state that all requests to one server process share."""

import asyncio
import hmac
from concurrent.futures import ThreadPoolExecutor

from tensorwright.serving._core.metrics import Metrics
from tensorwright.serving._core.repository import Repository
from tensorwright.serving._options import Options
from tensorwright.serving._status import Status, StatusError

_CODEC_THREADS = 2
_MAX_HELD_MESSAGES = 8
"""Requests in flight may hold as many bytes as this many messages of the largest size."""


class Core:
    """What every protocol shares: the models, the limits and the requests in flight."""

    def __init__(self, source: object, options: Options) -> None:
        self.options = options
        self.metrics = Metrics()
        self.models = Repository(source, options, self.metrics)
        self.draining = False
        self.requests: set[object] = set()
        self.held_bytes = 0
        self._max_held_bytes = _MAX_HELD_MESSAGES * options.max_message_bytes
        self.codec_threads = ThreadPoolExecutor(_CODEC_THREADS, "tensorwright-codec")

    @property
    def ready(self) -> bool:
        """Whether the server should be sent traffic. One broken model does not change that."""
        return not self.draining and bool(self.models.servables())

    def authorize(self, credentials: bytes) -> None:
        """Refuse an `authorization` header that lacks the server's token, if it has one."""
        if self.options.token is None:
            return
        scheme, _, token = credentials.partition(b" ")
        is_right = hmac.compare_digest(token.strip(), self.options.token.encode())
        if not (is_right and scheme.lower() == b"bearer"):
            problem = "The token is wrong" if credentials else "This server needs a token"
            raise StatusError(
                Status.UNAUTHENTICATED, f"{problem}: send 'authorization: Bearer TOKEN'."
            )

    def check_capacity(self, size: int) -> None:
        """Refuse a request unless `size` more bytes can be held."""
        if self.held_bytes + size > self._max_held_bytes:
            raise StatusError(
                Status.RESOURCE_EXHAUSTED,
                f"Requests in flight fill the server's limit of {self._max_held_bytes:,} bytes. "
                "Try again later.",
            )

    async def wait_for_requests(self) -> None:
        """Wait until the requests that are being answered now have ended."""
        earlier = set(self.requests)
        while earlier := earlier & self.requests:
            await asyncio.sleep(0.02)

    def close(self) -> None:
        """Free the models and the threads."""
        self.codec_threads.shutdown(cancel_futures=True)
        self.models.close()
