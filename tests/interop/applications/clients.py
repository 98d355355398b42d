"""Answers pickled calls on standard input by calling a server with OpenAI's or Cohere's client."""

import operator

import cohere
import openai
from cohere.core import ApiError


def call(kind, url, token, method, options, strict=False):
    """The reply as plain data, or the error's class and body."""
    if kind == "OpenAI":
        client = openai.OpenAI(
            base_url=f"{url}/v1", api_key=token, _strict_response_validation=strict
        )
    else:
        client = getattr(cohere, kind)(token, base_url=url)
    try:
        reply = operator.attrgetter(method)(client)(**options)
        if isinstance(reply, openai.Stream):
            return [chunk.model_dump() for chunk in reply]
        return reply if isinstance(reply, str) else reply.model_dump()
    except (openai.APIStatusError, ApiError) as error:
        return type(error).__name__, error.body
