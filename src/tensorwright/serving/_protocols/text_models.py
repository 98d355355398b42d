"""What the OpenAI and Cohere routes share: finding a text model, and refusing options by name."""

import json
from collections.abc import Collection, Mapping, Sequence

from tensorwright._base.errors import InputError, listing
from tensorwright._tensor.incoming import Array, convert
from tensorwright.dtypes import String
from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._core import Servable


class OptionError(InputError):
    """A member of a request that cannot be honoured."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


def refuse_other_options(
    document: Document, known: Collection[str], defaults: Mapping[str, object] | None = None
) -> None:
    """Ignoring an option could give an answer that was not asked for. A null asks for nothing.

    `defaults` are the API's other options, each with the one value that is taken.
    """
    for name, value in document.items():
        if name in known or value is None:
            continue
        if name not in (defaults := defaults or {}):
            message = f"This server cannot honour {name!r:.60}. It takes {listing(known, 20)}."
            raise OptionError(message, name[:60])
        if value != defaults[name]:
            message = f"This server honours {name!r} only as {json.dumps(defaults[name])}."
            raise OptionError(message, name)


def text_inputs(model: Servable) -> list[str]:
    """A model's required inputs, if each is a vector of texts."""
    fields = [field for field in model.inputs.values() if not field.optional]
    are_text = all(field.dtype is String and field.shape.rank == 1 for field in fields)
    return [field.name for field in fields] if are_text and not model.media else []


def float_output(model: Servable, name: str, ranks: Collection[int | None]) -> str | None:
    """The output called `name` or else the only one, if it has floats of one of these ranks."""
    outputs: Mapping[str, object] = model.outputs
    field = model.outputs.get(name if name in outputs or len(outputs) > 1 else next(iter(outputs)))
    fits = field and field.dtype.is_floating_point and field.shape.rank in ranks
    return field.name if field and fits else None


def strings(texts: Sequence[str]) -> Array:
    """Texts as an input."""
    return convert(texts, String)[1]
