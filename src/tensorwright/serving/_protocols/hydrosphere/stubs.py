"""Calling Hydrosphere, whose gRPC messages descend from TensorFlow Serving's."""

from collections.abc import Sequence
from typing import ClassVar

from tensorwright.serving._protocols.hydrosphere.codec import (
    GATEWAY_SERVICE,
    MESSAGES,
    RUNTIME_SERVICE,
)
from tensorwright.serving._protocols.tensorflow.stubs import TensorFlowGrpc


class Hydrosphere2(TensorFlowGrpc):
    """A runtime, or an application behind a gateway: both take TensorFlow Serving's request."""

    format = "hydrosphere2"

    def _request(self, entries: object, outputs: Sequence[str]) -> tuple[str, bytes]:
        return super()._request(entries, ())


class Hydrosphere3(TensorFlowGrpc):
    """A servable behind a gateway or, without a name, a runtime."""

    format = "hydrosphere3"
    method: ClassVar[str] = "PredictServable"

    def _request(self, entries: object, outputs: Sequence[str]) -> tuple[str, bytes]:
        if not self.model:
            request = MESSAGES.write("PredictRequest", inputs=entries)
            return f"{RUNTIME_SERVICE}Predict", request
        return GATEWAY_SERVICE + self.method, MESSAGES.write(
            "GatewayPredictRequest", name=self.model, inputs=entries
        )


class Hydrosphere3Application(Hydrosphere3):
    """An application behind a gateway."""

    method = "PredictApplication"
