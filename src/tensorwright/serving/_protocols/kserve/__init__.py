"""The Open Inference Protocol (KServe v2) and Triton's extensions, over HTTP and gRPC.

Every tensor states its type and shape. `POST /v2/models/m/infer` takes
`{"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}]}`, and the reply lists
its `outputs` in the same form. The values may instead follow the JSON as raw bytes.
"""
