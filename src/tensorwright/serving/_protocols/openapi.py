"""The OpenAPI description of the HTTP endpoints, with an example request for each served model."""

import re
from importlib import metadata

from tensorwright.serving._codecs.documents import Document
from tensorwright.serving._core import RequestContext
from tensorwright.serving._protocols import schemas
from tensorwright.serving._protocols.endpoints import HttpReply, HttpRequest, Route, json_reply


def with_description(routes: list[Route]) -> list[Route]:
    """`routes`, and one more that describes them."""

    def describe(context: RequestContext, request: HttpRequest) -> HttpReply:
        """This description."""
        paths = {}
        for route in described:
            if route.handler.__doc__:  # The others only say that they are not offered.
                versioned = route.path.replace("{model}", "{model}/versions/{version}")
                for path in (route.path, versioned):
                    paths[path] = {route.method.lower(): _operation(context, route, path)}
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


def _operation(context: RequestContext, route: Route, path: str) -> Document:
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
        request, response, example_for = route.bodies
        examples = {
            model.name: {"value": example}
            for model in context.core.models.servables()
            if (example := example_for(model)) is not None
        }
        content = {"application/json": {"schema": request, "examples": examples}}
        operation["requestBody"] = {"required": True, "content": content}
        operation["responses"]["200"]["content"] = {"application/json": {"schema": response}}
    return operation
