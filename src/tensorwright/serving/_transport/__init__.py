"""The client's connections: bytes to a server and back, over HTTP or gRPC.

`transport.call("/v2/models/digits", cancellation)` returns the reply, or raises the error for its
status. A full queue is a `NotRunError`, which tells the client that a retry is safe. A transport
never resends a request itself, and stops waiting as soon as the call is cancelled.
"""
