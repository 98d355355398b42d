"""One thin adapter for each protocol: its endpoints, in terms of the core."""

from tensorwright.serving._adapters import (
    hydrosphere,
    kserve_grpc,
    kserve_http,
    operations,
    tensorflow_grpc,
    tensorflow_http,
)
from tensorwright.serving._adapters.openapi import with_description

ROUTES = with_description([*kserve_http.ROUTES, *tensorflow_http.ROUTES, *operations.ROUTES])
METHODS = [
    *kserve_grpc.METHODS,
    *tensorflow_grpc.METHODS,
    *hydrosphere.METHODS,
    *operations.METHODS,
]
