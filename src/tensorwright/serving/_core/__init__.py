"""The served models, their queues and the server's limits. Nothing here knows a protocol.

For one prediction, a listener makes a `RequestContext` and calls `answer` with a protocol's
handler. The handler finds its `Servable` with `context.admit("digits")`, decodes the inputs, and
returns a `Prediction`. `answer` checks the inputs and runs them: inline if such calls are known to
be short, else through the model's `Scheduler`. It returns the reply that the prediction encodes,
and the listener calls `context.finish()`, which records the metrics.
"""

from tensorwright.serving._core.context import RequestContext
from tensorwright.serving._core.core import Core
from tensorwright.serving._core.inference import Prediction, Records, answer
from tensorwright.serving._core.servable import Servable

__all__ = ["Core", "Prediction", "Records", "RequestContext", "Servable", "answer"]
