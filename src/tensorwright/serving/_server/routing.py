"""From an HTTP request's method and path to its route."""

import functools
import re
from urllib.parse import unquote

from tensorwright.serving._protocols.endpoints import Route
from tensorwright.serving._protocols.registry import ROUTES
from tensorwright.serving._status import Status, StatusError

_MODEL = r"(?P<model>[^/]+?)(?:/versions/(?P<version>[^/]+?))?"
_PATTERNS = [
    (
        re.compile(re.escape(route.path).replace(r"\{model\}", _MODEL).replace(r"\{rest\}", ".+")),
        route,
    )
    for route in ROUTES
]


@functools.lru_cache(maxsize=256)
def find_route(method: str, raw_path: bytes) -> tuple[Route, str, str]:
    """A route, with the model and version in its path. They are unquoted only after matching."""
    path = raw_path.decode("latin-1").removesuffix("/")
    matches = [(route, found) for pattern, route in _PATTERNS if (found := pattern.fullmatch(path))]
    # "m:predict" also fits a path that ends in {model}, so only the first path that fits counts.
    for route, found in matches:
        if route.path == matches[0][0].path and route.method == method.replace("HEAD", "GET"):
            parts = found.groupdict("")
            return route, unquote(parts.get("model", "")), unquote(parts.get("version", ""))
    if matches:
        allowed = matches[0][0].method
        raise StatusError(
            Status.WRONG_METHOD, f"Expected {allowed} for {path[:200]!r}; got {method}."
        )
    # Most often, a client's base URL lacks its /v1.
    whole = next((route.path for route in ROUTES if route.path == f"/v1{path}"), None)
    fix = f"Did you mean {whole!r}?" if whole else "See /openapi.json."
    raise StatusError(Status.NOT_FOUND, f"Nothing is at {path[:200] or '/'!r}. {fix}")
