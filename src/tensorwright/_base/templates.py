"""Chat templates in Jinja's sandbox, with the settings and functions that transformers gives."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

from tensorwright._base.errors import InputError, ModelError
from tensorwright._base.extras import require

_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")


def compile_chat_template(source: str, variables: Mapping[str, str]) -> Any:
    """A `jinja2.Template`. `variables` are the special tokens, such as `bos_token`."""
    sandbox = require("jinja2.sandbox", "text")
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    functions = {"raise_exception": _refuse, "strftime_now": lambda x: datetime.now().strftime(x)}
    # `generation` shows training which text is the assistant's. Here it is a plain block.
    source = _GENERATION_TAG.sub(r"\1with\2", source)
    try:
        return environment.from_string(source, {**variables, **functions})
    except Exception as error:
        raise ModelError(f"Its chat template cannot be read: {error}") from error


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"The model's chat template refuses the conversation: {reason}")
