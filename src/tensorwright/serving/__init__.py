"""Serve models to KServe, Triton, TensorFlow Serving and Hydrosphere clients, and call servers."""

from tensorwright.serving._client.client import Client
from tensorwright.serving._function import Function
from tensorwright.serving._serve import serve

__all__ = ["Client", "Function", "serve"]
