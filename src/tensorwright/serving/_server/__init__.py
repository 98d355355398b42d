"""Listening: the ports, the HTTP and gRPC listeners, and the processes that run them.

`serve` takes the `ports`, then runs one `Server`, or has the `supervisor` run one in each worker
process. For `POST /v2/models/digits/infer`, uvicorn (`http`, `connection`) calls the `application`.
That finds the route (`routing`), reads the body (`bodies`), has the core answer it, and writes the
reply or the error. `grpc` does the same for a gRPC method.
"""
