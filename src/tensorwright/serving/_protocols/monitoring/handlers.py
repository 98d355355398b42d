"""The Prometheus route, and gRPC's standard health check."""

from tensorwright.serving._codecs.messages import ProtoFile
from tensorwright.serving._core import RequestContext
from tensorwright.serving._protocols.endpoints import HttpReply, HttpRequest, Method, Route
from tensorwright.serving._status import Status, StatusError

_MESSAGES = ProtoFile("tensorwright/serving/_protocols/monitoring/messages.proto", "grpc.health.v1")
_TEXT = ((b"content-type", b"text/plain; version=0.0.4; charset=utf-8"),)


def metrics(context: RequestContext, request: HttpRequest) -> HttpReply:
    """Metrics, in Prometheus's text format."""
    return HttpReply(context.core.metrics.text(), headers=_TEXT)


def with_health_check(methods: list[Method]) -> list[Method]:
    """`methods`, and one more that reports on their services, or with no name on the server."""
    services = {"", *(method.path.split("/")[1] for method in methods)}

    def check(context: RequestContext, data: bytes) -> bytes:
        service = _MESSAGES.read("HealthCheckRequest", data).service
        if service not in services:
            raise StatusError(Status.NOT_FOUND, f"There is no service called {service[:80]!r}.")
        status = "SERVING" if context.core.ready else "NOT_SERVING"
        return _MESSAGES.write("HealthCheckResponse", status=status)

    return [*methods, Method("/grpc.health.v1.Health/Check", check, public=True)]


ROUTES = [Route("GET", "/metrics", metrics)]
