"""Serve models to KServe, Triton, TensorFlow Serving and Hydrosphere clients, and call servers."""

from tensorwright.serving._client.client import Client
from tensorwright.serving._function import Function
from tensorwright.serving._serve import serve

__all__ = ["Client", "Function", "serve"]

# Pickles name a class or function by its module, which must be one that will not move. Earlier
# pickles name the three modules above, so those stay too.
Client.__module__ = Function.__module__ = serve.__module__ = __name__
