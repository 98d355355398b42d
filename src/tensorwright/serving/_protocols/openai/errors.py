"""A failure in OpenAI's form."""

from collections.abc import Mapping
from functools import partial

from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._protocols.endpoints import ErrorFormat
from tensorwright.serving._protocols.schemas import STRING, object_of
from tensorwright.serving._protocols.text_models import OptionError
from tensorwright.serving._status import Status, message_of, status_of

_CODES = {
    Status.UNAUTHENTICATED: "invalid_api_key",
    Status.NOT_FOUND: "model_not_found",
    Status.RESOURCE_EXHAUSTED: "rate_limit_exceeded",
}


def is_openai_client(headers: Mapping[bytes, bytes]) -> bool:
    """Whether a request comes from one of OpenAI's own libraries."""
    return b"x-stainless-lang" in headers or b"OpenAI" in headers.get(b"user-agent", b"")


def _error(error: BaseException, code: str | None = None) -> Document:
    status = status_of(error)
    return {
        "error": {
            "message": message_of(error),
            "type": "server_error" if status.http >= 500 else "invalid_request_error",
            "param": error.option if isinstance(error, OptionError) else None,
            "code": code or _CODES.get(status),
        }
    }


_NULLABLE = {"type": ["string", "null"]}
ERRORS = ErrorFormat(
    object_of(
        ["error"],
        error=object_of(["message"], message=STRING, type=STRING, param=_NULLABLE, code=_NULLABLE),
    ),
    _error,
)
UNKNOWN_ROUTE = ERRORS._replace(document=partial(_error, code="unknown_url"))
"""Those libraries show a failure's message only if it has this form."""
