"""The served models, their queues and the server's limits. Nothing here knows a protocol.

For one prediction, a listener makes a `RequestContext` and calls `answer` with a protocol's
handler. The handler finds its `Servable` with `context.admit("digits")`, decodes the inputs, and
returns a `Prediction`. `answer` checks the inputs and runs them: inline if such calls are known to
be short, else through the model's `Scheduler`. It returns the reply that the prediction encodes,
and the listener calls `context.finish()` or `context.fail(error)`, which record the metrics.

A request's own bytes count in `Core.held_bytes`, and too many are refused. Its call and its reply
count in `memory`, which makes later calls wait instead.
"""

from tensorwright.serving._core.context import RequestContext
from tensorwright.serving._core.core import Core
from tensorwright.serving._core.inference import (
    Generation,
    Handler,
    Prediction,
    RowPrediction,
    Tensors,
    answer,
)
from tensorwright.serving._core.servable import Servable

__all__ = [
    "Core",
    "Generation",
    "Handler",
    "Prediction",
    "RequestContext",
    "RowPrediction",
    "Servable",
    "Tensors",
    "answer",
]
