"""Conversations, which people hold as lists of messages and a model takes as JSON text."""

import json

from tensorwright._base.errors import DTypeError

MESSAGES = "messages"
"""The input that takes them."""


def spell_conversations(value: object, depth: int = 1) -> object:
    """A list of dicts as JSON text, alone or `depth` lists down. Anything else is unchanged."""
    if not (isinstance(value, list | tuple) and value):
        return value
    if not isinstance(value[0], dict):
        return [spell_conversations(row, depth - 1) for row in value] if depth else value
    try:
        return json.dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise DTypeError(f"A message is a dict of a role and its text: {error}.") from None
