"""Sending short replies together, at the end of the event loop's turn.

uvicorn writes a reply's head and its body apart. Each write is a system call that wakes the client
and evicts the interpreter from the cache, which costs more than a small model does.
"""

import asyncio
from typing import Any

_MOST_HELD_BYTES = 2**14


class CorkedTransport:
    """A transport whose short writes wait until the callbacks that are ready now have run."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._held = transport, b""
        self._call_soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > _MOST_HELD_BYTES:
            self._flush()
            self._transport.write(data)
            return
        if not self._held:
            self._call_soon(self._flush)
        self._held += data

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def abort(self) -> None:
        self._flush()
        self._transport.abort()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self._transport.is_closing():
            self._transport.write(held)
