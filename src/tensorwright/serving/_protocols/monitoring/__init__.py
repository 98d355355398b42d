"""What monitoring tools call: `GET /metrics` for Prometheus, and gRPC's standard health check.

For example, a Kubernetes probe calls `/grpc.health.v1.Health/Check` with no service's name and no
token. It hears `SERVING` until the server begins to drain.
"""
