"""OpenAI's `/v1/embeddings`."""

import base64
from typing import Any

import numpy as np

from tensorwright._base.errors import InputError, no_such
from tensorwright._tensor.incoming import Array
from tensorwright.dtypes import Float32, String
from tensorwright.serving._codecs.documents import Document, member, read_document
from tensorwright.serving._codecs.streaming import Body, array_of_rows, tensor_value, write_document
from tensorwright.serving._core import Prediction, RequestContext, Servable, Tensors
from tensorwright.serving._protocols import text_models
from tensorwright.serving._protocols.endpoints import (
    HttpReply,
    HttpRequest,
    JsonBodies,
    json_reply,
)
from tensorwright.serving._protocols.schemas import STRING, array_of, object_of
from tensorwright.serving._protocols.text_models import OptionError

_OPTIONS = ("model", "input", "encoding_format", "dimensions", "prompt_name", "user")
_UNIT_TOLERANCE = 1e-3
"""Enough for a vector that was normalised in float16."""


def embeddings(context: RequestContext, request: HttpRequest) -> Prediction[HttpReply]:
    """Embed texts, as OpenAI's API does."""
    document = read_document(request.body, context.core.parse_limits)
    model = context.admit(member(document, "model", str, ""))
    if (names := _names(model)) is None:
        raise OptionError(
            f"Model {model.name!r} does not embed text: it is {model.signature}. Expected one "
            "input of texts, and an output called 'embedding'.",
            "model",
        )
    text_models.refuse_other_options(document, _OPTIONS)
    encoding = document.get("encoding_format") or "float"
    if encoding not in ("float", "base64"):
        message = f"Expected 'encoding_format' to be 'float' or 'base64'; got {encoding!r:.40}."
        raise OptionError(message, "encoding_format")
    texts, dimensions = text_models.strings(_texts(document.get("input"))), _dimensions(document)
    if isinstance(width := model.outputs[names[1]].shape[1], int):
        _check_dimensions(dimensions, width)
    inputs = {names[0]: texts}
    if prompt := _prompt_name(document, model):
        inputs["prompt_name"] = text_models.strings([prompt]).repeat(len(texts))
    try:  # Like OpenAI's own API, this refuses a text that the model would not read to its end.
        tokens = model.count_tokens(inputs)
    except InputError as error:
        raise OptionError(str(error), "input") from None

    def reply(outputs: Tensors) -> HttpReply:
        vectors = _shortened(outputs[names[1]][1].astype("<f4", copy=False), dimensions)

        def entry(index: int) -> Document:
            if encoding == "base64":
                vector: object = base64.b64encode(vectors[index].tobytes()).decode()
            else:
                vector = tensor_value((Float32, vectors[index]))
            return {"object": "embedding", "index": index, "embedding": vector}

        def write(span: slice) -> Body:
            return write_document([*map(entry, range(span.start, span.stop))])

        return json_reply(
            {
                "object": "list",
                "data": array_of_rows(len(vectors), vectors.size, write),
                "model": model.name,
                "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            }
        )

    return Prediction(model, {name: (String, x) for name, x in inputs.items()}, [names[1]], reply)


def _names(model: Servable) -> tuple[str, str] | None:
    """The input and the output of a model that embeds text."""
    inputs = text_models.text_inputs(model)
    output = text_models.float_output(model, "embedding", [2])
    return (inputs[0], output) if len(inputs) == 1 and output else None


def _texts(given: object) -> list[str]:
    texts: list[Any] = given if type(given) is list else [given]
    if texts and type(texts[0]) in (int, list):
        raise OptionError(
            "'input' holds token ids, which would be another model's. Send the text. With "
            "LangChain, pass check_embedding_ctx_length=False to OpenAIEmbeddings.",
            "input",
        )
    if not texts or set(map(type, texts)) != {str}:
        raise OptionError("Expected 'input' to be a string, or a list of one or more.", "input")
    return texts


def _prompt_name(document: Document, model: Servable) -> str:
    name, field = member(document, "prompt_name", str, ""), model.inputs.get("prompt_name")
    if name and field is None:
        message = f"Model {model.name!r} has no named prompts. Add them with --prompt NAME=PREFIX."
        raise OptionError(message, "prompt_name")
    if name and field and field.categories and name not in field.categories:
        raise OptionError(no_such("prompt", name, [*map(str, field.categories)]), "prompt_name")
    return name


def _dimensions(document: Document) -> int | None:
    asked = document.get("dimensions")
    if asked is not None and not (type(asked) is int and asked > 0):
        message = f"Expected 'dimensions' to be an integer, 1 or more; got {asked!r:.20}."
        raise OptionError(message, "dimensions")
    return asked


def _check_dimensions(asked: int | None, width: int) -> None:
    if asked and asked > width:
        message = f"Expected 'dimensions' to be at most the model's {width}; got {asked}."
        raise OptionError(message, "dimensions")


def _shortened(vectors: Array, dimensions: int | None) -> Array:
    """The first `dimensions` of each vector. One of length 1 keeps that length, as OpenAI's do."""
    _check_dimensions(dimensions, vectors.shape[1])
    if dimensions in (None, vectors.shape[1]):
        return vectors
    kept = vectors[:, :dimensions]
    whole, part = (np.linalg.norm(x, axis=1, keepdims=True) for x in (vectors, kept))
    is_unit = (abs(whole - 1) < _UNIT_TOLERANCE) & (part > 0)
    shortened: Array = kept / np.where(is_unit, part, np.float32(1))
    return shortened


def _example(model: Servable) -> object | None:
    return _names(model) and {"model": model.name, "input": ["A quiet film."]}


BODIES = JsonBodies(
    object_of(
        ["input"],
        model=STRING,
        input={"oneOf": [STRING, array_of(STRING)]},
        encoding_format={"enum": ["float", "base64"]},
        dimensions={"type": "integer", "minimum": 1},
        prompt_name=STRING,
    ),
    object_of(
        ["data", "model", "usage"],
        data=array_of(object_of(["index", "embedding"], index={"type": "integer"}, embedding={})),
        model=STRING,
        usage={"type": "object"},
    ),
    _example,
)
