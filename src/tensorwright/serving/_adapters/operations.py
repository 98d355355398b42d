"""Endpoints for those who run the server: Prometheus, and gRPC's standard health check."""

from tensorwright.serving._adapters.endpoints import HttpReply, HttpRequest, Method, Route
from tensorwright.serving._codecs.messages import read_message, write_message
from tensorwright.serving._core import Call
from tensorwright.serving._status import Refusal, Status

_TEXT = ((b"content-type", b"text/plain; version=0.0.4; charset=utf-8"),)
_SERVICES = (
    "",
    "inference.GRPCInferenceService",
    "tensorflow.serving.PredictionService",
    "tensorflow.serving.ModelService",
    "hydrosphere.serving.gateway.GatewayService",
    "hydrosphere.serving.runtime.PredictionService",
)


def metrics(call: Call, request: HttpRequest) -> HttpReply:
    """Metrics, in Prometheus's text format."""
    return HttpReply(call.core.metrics.text(), headers=_TEXT)


def _check_health(call: Call, data: bytes) -> bytes:
    service = read_message("grpc.health.v1.HealthCheckRequest", data).service
    if service not in _SERVICES:
        raise Refusal(Status.NOT_FOUND, f"There is no service called {service[:80]!r}.")
    status = "SERVING" if call.core.ready else "NOT_SERVING"
    return write_message("grpc.health.v1.HealthCheckResponse", status=status)


ROUTES = [Route("GET", "/metrics", metrics)]
METHODS = [Method("/grpc.health.v1.Health/Check", _check_health, public=True)]
