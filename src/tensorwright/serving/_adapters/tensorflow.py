"""What TensorFlow Serving says in the same way over REST and gRPC."""

from tensorwright._base.errors import InputError, listing
from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._codecs.tensorflow import DEFAULT_SIGNATURE, write_signature
from tensorwright.serving._core import Call, Servable

NO_EXAMPLES = "Classify, Regress or MultiInference, which take tf.Example", "Call Predict instead."
NO_LABELS = "version labels", "Name a version by its number, or none for the latest."
SIGNATURES_TYPE = "type.googleapis.com/tensorflow.serving.SignatureDefMap"


def check_signature_name(call: Call, model: Servable, name: str) -> None:
    """Refuse a name that the model's one signature does not go by."""
    if name and name not in (names := _signature_names(call, model)):
        raise InputError(
            f"Model {model.name!r} has no signature called {name[:80]!r}; it has {listing(names)}. "
            "To accept another name, start the server with it as signature_name."
        )


def signatures(call: Call, model: Servable) -> Document:
    """A `SignatureDefMap`, with the model's signature under each of its names."""
    definition = write_signature(model.signature)
    return {"signature_def": dict.fromkeys(_signature_names(call, model), definition)}


def model_status(call: Call, name: str, version: str) -> Document:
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
        for state in call.core.models.states(name, version)
    ]
    return {"model_version_status": statuses}


def _signature_names(call: Call, model: Servable) -> list[str]:
    names = (DEFAULT_SIGNATURE, call.core.options.signature_name, model.signature.name)
    return list(dict.fromkeys(filter(None, names)))
