"""The checks and metadata that the HTTP routes and the gRPC methods share."""

from collections.abc import Mapping
from functools import cache
from importlib import metadata

from tensorwright._base.errors import DecodeError
from tensorwright._tensor import Field
from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._core import RequestContext, Servable
from tensorwright.serving._protocols.kserve.codec import BINARY_EXTENSION, DATATYPES
from tensorwright.serving._status import not_offered

NO_LOADING = "loading or unloading on request", "Add or remove a version's folder instead."

# These change what a request means, so ignoring one would give a wrong answer.
_REFUSED_PARAMETERS = {
    "classification": ("the classification extension", "Ask for the scores, and rank them."),
    "shared_memory_region": ("shared memory", "Send the tensor in the request."),
    "sequence_id": ("sequences", "Send the state as an input."),
}


def check_parameters(parameters: Mapping[str, object]) -> None:
    """Refuse the parameters of Triton's extensions that are not offered."""
    for name, refusal in _REFUSED_PARAMETERS.items():
        if parameters.get(name):
            raise not_offered(*refusal)


def timeout_of(parameters: Mapping[str, object]) -> float | None:
    """The seconds that a request allows itself, which Triton's clients give in microseconds."""
    microseconds = parameters.get("timeout") or 0
    if type(microseconds) is not int or not 0 <= microseconds < 2**64:
        raise DecodeError(f"The timeout is a count of microseconds; got {microseconds!r:.40}.")
    return microseconds / 1e6 or None


@cache
def server_metadata() -> Document:
    """The server's name, version and extensions."""
    extensions = [BINARY_EXTENSION, "model_configuration"]
    version = metadata.version("tensorwright")
    return {"name": "tensorwright", "version": version, "extensions": extensions}


def is_model_ready(context: RequestContext, name: str, version: str) -> bool:
    """Whether a known model takes traffic."""
    models = context.core.models
    states = models.states(name, version)
    return not context.core.draining and any(state.error is None for state in states)


def model_metadata(model: Servable) -> Document:
    """A model's inputs and outputs. A type that the protocol lacks goes by its own name."""

    def tensor(field: Field) -> Document:
        datatype = DATATYPES.get(field.dtype, field.dtype.name.upper())
        facts = {"categories": field.categories, "labels": field.labels, "count": field.count}
        parameters = {key: value for key, value in facts.items() if value}
        described = {"name": field.name, "datatype": datatype, "shape": _dims(field)}
        return described | ({"parameters": parameters} if parameters else {})

    return {
        "name": model.name,
        "versions": [model.version],
        "platform": model.platform,
        "inputs": [tensor(field) for field in model.inputs.values()],
        "outputs": [tensor(field) for field in model.outputs.values()],
    }


def model_config(model: Servable) -> Document:
    """Triton's configuration of a model. A batch size of 0 says that shapes list every axis."""

    def tensor(field: Field) -> Document:
        datatype = DATATYPES.get(field.dtype, "INVALID").replace("BYTES", "STRING")
        return {"name": field.name, "data_type": f"TYPE_{datatype}", "dims": _dims(field)}

    return {
        "name": model.name,
        "platform": model.platform,
        "max_batch_size": 0,
        "input": [tensor(field) | {"optional": field.optional} for field in model.inputs.values()],
        "output": [tensor(field) for field in model.outputs.values()],
    }


def repository_index(context: RequestContext, only_ready: bool) -> list[Document]:
    """Every served version, and every broken one with its reason."""
    return [
        {
            "name": name,
            "version": version,
            "state": "UNAVAILABLE" if error else "READY",
            "reason": error or "",
        }
        for name, version, error in context.core.models.states()
        if not (error and only_ready)
    ]


def _dims(field: Field) -> list[int]:
    dims = field.shape.dims
    return [-1] if dims is None else [dim if isinstance(dim, int) else -1 for dim in dims]
