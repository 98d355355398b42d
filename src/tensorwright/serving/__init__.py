"""Serve models to KServe, Triton, TensorFlow Serving and Hydrosphere clients, and call servers.

`serve` runs a server until it is stopped. `Client` calls a model on this server or on another, as a
session calls a local one. `Function` gives Python code a signature, so that it can be served too::

    tw.serving.serve("digits.onnx")  # In one process.

    with tw.serving.Client("http://127.0.0.1:8000", "digits") as client:  # In another.
        result = client.run({"pixels": pixels})
"""

from tensorwright._runtime.function import Function
from tensorwright.serving._client.client import Client
from tensorwright.serving._serve import serve

__all__ = ["Client", "Function", "serve"]

# Pickles name a class or function by its module, which must be one that will not move.
Client.__module__ = Function.__module__ = serve.__module__ = __name__
