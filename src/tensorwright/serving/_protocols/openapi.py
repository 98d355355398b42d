"""The OpenAPI description of the HTTP endpoints, with an example request for each served model."""

import re
from collections.abc import Iterator
from importlib import metadata
from urllib.parse import quote

from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._core import RequestContext, Servable
from tensorwright.serving._protocols import schemas
from tensorwright.serving._protocols.endpoints import HttpReply, HttpRequest, Route, json_reply


def with_description(routes: list[Route]) -> list[Route]:
    """`routes`, and one more that describes them."""

    def describe(context: RequestContext, request: HttpRequest) -> HttpReply:
        """This description."""
        models = context.core.models.servables()
        paths = {
            path: {route.method.lower(): _operation(context, route, path, shown)}
            for listed in described
            if listed.handler.__doc__  # The others only say that they are not offered.
            for path, route, shown in _paths(listed, models)
        }
        return json_reply(
            {
                "openapi": "3.1.0",
                "info": {"title": "Tensorwright", "version": metadata.version("tensorwright")},
                "paths": paths,
                "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
            }
        )

    described = [*routes, Route("GET", "/openapi.json", describe)]
    return described


def _paths(route: Route, models: list[Servable]) -> Iterator[tuple[str, Route, list[Servable]]]:
    """Each path of a route, with the models that it has examples for."""
    yield route.path, route, models
    yield route.path.replace("{model}", "{model}/versions/{version}"), route, models
    for model in models:
        if route.bodies and route.bodies.for_model and (own := route.bodies.for_model(model)):
            path = route.path.replace("{model}", quote(model.name, safe=""))
            yield path, route._replace(bodies=own), [model]


def _operation(
    context: RequestContext, route: Route, path: str, models: list[Servable]
) -> Document:
    error = {"application/json": {"schema": route.errors.schema}}
    operation: Document = {
        "summary": route.handler.__doc__,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": schemas.STRING}
            for name in re.findall(r"\{(\w+)\}", path)
        ],
        "responses": {
            "200": {"description": "Success."},
            "default": {"description": "A failure, and its cause.", "content": error},
        },
    }
    if context.core.options.token and not route.public:
        operation["security"] = [{"token": []}]
    if route.bodies:
        request, response, example_for, _ = route.bodies
        examples = {
            model.name: {"value": example}
            for model in models
            if (example := example_for(model)) is not None
        }
        content = {"application/json": {"schema": request, "examples": examples}}
        operation["requestBody"] = {"required": True, "content": content}
        operation["responses"]["200"]["content"] = {"application/json": {"schema": response}}
    return operation
