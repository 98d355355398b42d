"""The server's log: one JSON object a line, so that no request's text can forge an entry.

A thread of its own writes the entries. If nobody reads them, only that thread waits, and the
entries that find the backlog full are counted and dropped.
"""

import contextlib
import json
import logging
import os
import queue
import secrets
import sys
import threading
import time
from datetime import UTC, datetime

from tensorwright._base.errors import Error, without_passwords

_MOST_WAITING = 4096
_MOST_CHARACTERS = 4000
_FLUSH_SECONDS = 1.0
_STANDARD_ERROR = 2
_LIBRARIES = {
    "uvicorn": "http",
    "python_multipart": "http",
    "asyncio": "library",
    "grpc": "library",
}

_logger = logging.getLogger("tensorwright.serving")


class _Backlog(logging.Handler):
    """Takes records without ever waiting, and hands them on from its thread."""

    def __init__(self) -> None:
        super().__init__()
        self._records: queue.Queue[logging.LogRecord] = queue.Queue(_MOST_WAITING)
        self._dropped = 0
        self._thread = threading.Thread()

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:  # As text, since a traceback would keep its request in memory.
            trace = logging.Formatter().formatException(record.exc_info)
            record.exc_text = without_passwords(trace)
            record.exc_info = None
        if not self._thread.is_alive():
            self._thread = threading.Thread(
                target=self._write, name="tensorwright-log", daemon=True
            )
            self._thread.start()
        try:
            self._records.put_nowait(record)
        except queue.Full:
            self._dropped += 1

    def wait(self) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        while self._records.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)

    def _write(self) -> None:
        while record := self._records.get():
            if _logger.hasHandlers():
                _logger.handle(record)
            else:
                _write_line(record)
            if self._dropped and self._records.empty():
                dropped, self._dropped = self._dropped, 0
                log("log_dropped", logging.WARNING, entries=dropped)
            self._records.task_done()


_backlog = _Backlog()


def _write_line(record: logging.LogRecord) -> None:
    time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
    entry = {"time": time, "level": record.levelname.lower(), "pid": record.process}
    event = _LIBRARIES.get(record.name.partition(".")[0])
    entry |= getattr(record, "fields", None) or {"event": event, "error": record.getMessage()}
    if record.exc_text:
        entry["traceback"] = record.exc_text
    line = json.dumps(entry) + "\n"
    with contextlib.suppress(OSError, ValueError):  # The reader has gone.
        if sys.stderr is sys.__stderr__:
            # Past Python's buffer, whose lock a stuck thread would hold when the process ends.
            os.write(_STANDARD_ERROR, line.encode())
        else:
            sys.stderr.write(line)


def start_logging() -> None:
    """Log to standard error, unless the application has handlers of its own."""
    if _logger.hasHandlers():
        return
    _logger.setLevel(logging.INFO)
    for name in _LIBRARIES:
        logging.getLogger(name).addHandler(_backlog)
        logging.getLogger(name).setLevel(logging.WARNING)


def flush_log() -> None:
    """Wait briefly for the entries so far to be written."""
    _backlog.wait()


def log(
    event: str, level: int = logging.INFO, cause: BaseException | None = None, **fields: object
) -> None:
    """Record an event. An application's own handlers get the same fields as the message."""
    if _logger.isEnabledFor(level):
        entry = {"event": event, **fields}
        trace = (type(cause), cause, cause.__traceback__) if cause else None
        arguments, extra = (json.dumps(entry),), {"fields": entry}
        record = _logger.makeRecord(_logger.name, level, "", 0, "%s", arguments, trace, None, extra)
        _backlog.handle(record)


def log_failure(event: str, error: BaseException, **fields: object) -> str:
    """Record a failure of the server's own, and return what a client may be told of it.

    Its details may hold paths, source lines and secrets, so the client gets only an id.
    """
    identifier = secrets.token_hex(8)
    log(event, logging.ERROR, error, id=identifier, **fields, error=details_of(error))
    return f"The server's log has the details, under the id {identifier}."


def details_of(error: BaseException) -> str:
    """What the log says of `error`."""
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return without_passwords(text)[:_MOST_CHARACTERS]
