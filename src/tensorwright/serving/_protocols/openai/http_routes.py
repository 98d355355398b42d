"""OpenAI's routes, and the two of them that describe models."""

import time

from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._core import RequestContext
from tensorwright.serving._protocols.endpoints import HttpReply, HttpRequest, Route, json_reply
from tensorwright.serving._protocols.openai import completions, embeddings, transcriptions
from tensorwright.serving._protocols.openai.errors import ERRORS, is_openai_client
from tensorwright.serving._protocols.tensorflow.service import model_status

_STARTED = int(time.time())


def models(context: RequestContext, request: HttpRequest) -> HttpReply:
    """The served models, as OpenAI's API lists them."""
    entries = [_entry(model.name) for model in context.core.models.servables()]
    return json_reply({"object": "list", "data": entries})


def model_or_status(context: RequestContext, request: HttpRequest) -> HttpReply:
    """A model's versions, as TensorFlow Serving gives them. OpenAI's clients get their own form."""
    status = model_status(context, request.model, request.version)
    # One reply cannot serve both, since TensorFlow's clients refuse members that they do not know.
    is_openai = is_openai_client(request.headers)
    has_needless_key = b"authorization" in request.headers and not context.core.options.token
    return json_reply(_entry(request.model) if is_openai or has_needless_key else status)


def _entry(name: str) -> Document:
    return {"id": name, "object": "model", "created": _STARTED, "owned_by": "tensorwright"}


ROUTES = [
    *(
        Route("POST", path, handler, "openai", bodies=bodies, errors=ERRORS)
        for path, handler, bodies in (
            ("/v1/embeddings", embeddings.embeddings, embeddings.BODIES),
            ("/v1/chat/completions", completions.chat, completions.CHAT_BODIES),
            ("/v1/completions", completions.complete, completions.TEXT_BODIES),
            ("/v1/audio/transcriptions", transcriptions.transcribe, None),
        )
    ),
    Route("GET", "/v1/models", models, errors=ERRORS),
    Route("GET", "/v1/models/{model}", model_or_status),
]
