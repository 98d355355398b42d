"""Cohere's `/v1/rerank` and `/v2/rerank`."""

import uuid

import numpy as np

from tensorwright._base.errors import RunError
from tensorwright._model import Model
from tensorwright.dtypes import String
from tensorwright.serving._codecs.documents import member, read_document
from tensorwright.serving._core import Prediction, RequestContext, Servable, Tensors
from tensorwright.serving._protocols import text_models
from tensorwright.serving._protocols.endpoints import (
    ErrorFormat,
    HttpReply,
    HttpRequest,
    JsonBodies,
    Route,
    json_reply,
)
from tensorwright.serving._protocols.schemas import STRING, array_of, object_of
from tensorwright.serving._protocols.text_models import OptionError
from tensorwright.serving._status import message_of

_OPTIONS = ("model", "query", "documents", "top_n", "return_documents")
_DEFAULTS = {
    "rank_fields": ["text"],
    "max_tokens_per_doc": 4096,
    "max_chunks_per_doc": 10,
    "priority": 0,
    "relevant_spans": {"mode": "disabled"},
}
_RESHAPING = ("Identity", "Gather", "Squeeze", "Reshape", "Slice")


def rerank_1(context: RequestContext, request: HttpRequest) -> Prediction[HttpReply]:
    """Rank documents for a query, as version 1 of Cohere's API does."""
    return _rerank(context, request, "1")


def rerank_2(context: RequestContext, request: HttpRequest) -> Prediction[HttpReply]:
    """Rank documents for a query, as version 2 of Cohere's API does."""
    return _rerank(context, request, "2")


def _rerank(context: RequestContext, request: HttpRequest, version: str) -> Prediction[HttpReply]:
    document = read_document(request.body, context.core.parse_limits)
    model = context.admit(member(document, "model", str, ""))
    if (output := _score_name(model)) is None:
        raise OptionError(
            f"Model {model.name!r} does not rerank: it is {model.signature}. Expected the inputs "
            "'query' and 'text', and an output called 'score'."
        )
    text_models.refuse_other_options(document, _OPTIONS, _DEFAULTS)
    documents = [x if type(x) is dict else {"text": x} for x in member(document, "documents", list)]
    if not documents:
        raise OptionError("Expected 'documents' to have at least one.")
    if (top_n := member(document, "top_n", int, len(documents))) < 1:
        raise OptionError(f"Expected 'top_n' to be 1 or more; got {top_n}.")
    returns_documents = member(document, "return_documents", bool, False)
    texts = text_models.strings([member(entry, "text", str) for entry in documents])
    queries = text_models.strings([member(document, "query", str)]).repeat(len(texts))

    def reply(outputs: Tensors) -> HttpReply:
        scores = outputs[output][1].astype(np.float64).ravel()
        if scores.shape != texts.shape:
            raise RunError(f"The model gave {len(scores)} scores for {len(texts)} documents.")
        best = np.argsort(-scores, kind="stable")[:top_n].tolist()
        if _is_logit(model, output):  # Cohere's scores lie between 0 and 1.
            scores = np.exp(-np.logaddexp(0, -scores))
        results = [
            {"index": index, "relevance_score": float(scores[index])}
            | ({"document": documents[index]} if returns_documents else {})
            for index in best
        ]
        meta = {"api_version": {"version": version}}
        return json_reply({"id": str(uuid.uuid4()), "results": results, "meta": meta})

    return Prediction(model, {"query": (String, queries), "text": (String, texts)}, [output], reply)


def _score_name(model: Servable) -> str | None:
    needed = {*text_models.text_inputs(model)} - {"query"}  # That may have a default.
    takes_pairs = needed == {"text"} and "query" in model.inputs
    return text_models.float_output(model, "score", [1, 2]) if takes_pairs else None


def _is_logit(model: Servable, output: str) -> bool:
    """Whether the score is a pretrained network's logit, with no activation after it."""
    held = model.model
    return held is not None and held._kept(("logit", output), lambda: _follows_logits(held, output))


def _follows_logits(model: Model, output: str) -> bool:
    value = next((x for x in model._ir.graph.outputs if x.name == output), None)
    while value is not None and value.name != "logits":
        node = value.producer()
        value = node.inputs[0] if node is not None and node.op_type in _RESHAPING else None
    return value is not None


def _example(model: Servable) -> object | None:
    documents = ["Paris is in France.", "Cats sleep a lot."]
    return _score_name(model) and {"model": model.name, "query": "Paris", "documents": documents}


_ERRORS = ErrorFormat(object_of(["message"], message=STRING), lambda e: {"message": message_of(e)})
_RESULT = object_of(
    ["index", "relevance_score"], index={"type": "integer"}, relevance_score={"type": "number"}
)
_BODIES = JsonBodies(
    object_of(
        ["query", "documents"],
        model=STRING,
        query=STRING,
        documents=array_of({"oneOf": [STRING, object_of(["text"], text=STRING)]}),
        top_n={"type": "integer", "minimum": 1},
        return_documents={"type": "boolean"},
        **{option: {"const": default} for option, default in _DEFAULTS.items()},
    ),
    object_of(["results"], id=STRING, results=array_of(_RESULT)),
    _example,
)

ROUTES = [
    Route("POST", "/v1/rerank", rerank_1, "cohere", bodies=_BODIES, errors=_ERRORS),
    Route("POST", "/v2/rerank", rerank_2, "cohere", bodies=_BODIES, errors=_ERRORS),
]
