"""The checks and metadata that the REST routes and the gRPC methods share."""

from tensorwright._base.errors import InputError, listing
from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._core import RequestContext, Servable
from tensorwright.serving._protocols.tensorflow.codec import DEFAULT_SIGNATURE, write_signature

NO_EXAMPLES = "Classify, Regress or MultiInference, which take tf.Example", "Call Predict instead."
NO_LABELS = "version labels", "Name a version by its number, or none for the latest."
SIGNATURES_TYPE = "type.googleapis.com/tensorflow.serving.SignatureDefMap"


def check_signature_name(context: RequestContext, model: Servable, name: str) -> None:
    """Refuse a name that the model's one signature does not go by."""
    if name and name not in (names := _signature_names(context, model)):
        raise InputError(
            f"Model {model.name!r} has no signature called {name[:80]!r}; it has {listing(names)}. "
            "To accept another name, start the server with it as signature_name."
        )


def signatures(context: RequestContext, model: Servable) -> Document:
    """A `SignatureDefMap`, with the model's signature under each of its names."""
    definition = write_signature(model.signature)
    return {"signature_def": dict.fromkeys(_signature_names(context, model), definition)}


def model_status(context: RequestContext, name: str, version: str) -> Document:
    """A `GetModelStatusResponse`: the served version, and each broken one with its reason."""
    statuses = [
        {
            "version": state.version,
            "state": "END" if state.error else "AVAILABLE",
            "status": {
                "error_code": "UNKNOWN" if state.error else "OK",
                "error_message": state.error or "",
            },
        }
        for state in context.core.models.states(name, version)
    ]
    return {"model_version_status": statuses}


def _signature_names(context: RequestContext, model: Servable) -> list[str]:
    names = (DEFAULT_SIGNATURE, context.core.options.signature_name, model.signature.name)
    return list(dict.fromkeys(filter(None, names)))
