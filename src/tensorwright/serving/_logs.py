"""The server's log: one JSON object a line, so that no request's text can forge an entry."""

import json
import logging
from datetime import UTC, datetime

_logger = logging.getLogger("tensorwright.serving")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "pid": record.process}
        # Only uvicorn's records lack fields.
        entry |= getattr(record, "fields", None) or {"event": "http", "error": record.getMessage()}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def start_logging() -> None:
    """Log to standard error, unless the application has handlers of its own."""
    if _logger.hasHandlers():
        return
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    for logger, level in ((_logger, logging.INFO), (logging.getLogger("uvicorn"), logging.WARNING)):
        logger.addHandler(handler)
        logger.setLevel(level)
        logger.propagate = False


def log(
    event: str, level: int = logging.INFO, cause: BaseException | None = None, **fields: object
) -> None:
    """Record an event. An application's own handlers get the same fields as the message."""
    entry = {"event": event, **fields}
    _logger.log(level, "%s", json.dumps(entry), exc_info=cause, extra={"fields": entry})
