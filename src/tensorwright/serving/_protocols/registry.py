"""Every route and method that the server answers. Of two paths that fit, the first wins."""

from tensorwright.serving._protocols.cohere import http_routes as cohere
from tensorwright.serving._protocols.hydrosphere import grpc_methods as hydrosphere_grpc
from tensorwright.serving._protocols.kserve import grpc_methods as kserve_grpc
from tensorwright.serving._protocols.kserve import http_routes as kserve_http
from tensorwright.serving._protocols.monitoring import handlers as monitoring
from tensorwright.serving._protocols.openai import http_routes as openai
from tensorwright.serving._protocols.openapi import with_description
from tensorwright.serving._protocols.records import http_routes as records
from tensorwright.serving._protocols.tensorflow import grpc_methods as tensorflow_grpc
from tensorwright.serving._protocols.tensorflow import http_routes as tensorflow_http

ROUTES = with_description(
    [
        route
        for module in (records, cohere, kserve_http, tensorflow_http, openai, monitoring)
        for route in module.ROUTES
    ]
)
METHODS = monitoring.with_health_check(
    [*kserve_grpc.METHODS, *tensorflow_grpc.METHODS, *hydrosphere_grpc.METHODS]
)
