"""`Client`: typing a call's inputs, its timeout and its retries, whatever the protocol.

For `Client("grpc://localhost:8001", "digits").run(inputs)`, `connecting` pairs a `GrpcTransport`
with KServe's stub. The client asks the stub for the signature once, converts the inputs to its
types, and calls the stub's `predict`. It retries only a request that is known not to have run.
"""
