"""TensorFlow Serving's REST API and gRPC services.

Its JSON states no types, so the model's signature gives them. `POST /v1/models/m:predict` takes
rows, `{"instances": [{"x": 1}, {"x": 2}]}`, or columns, `{"inputs": {"x": [1, 2]}}`, and answers in
the same layout. Over gRPC each tensor is a `TensorProto`.
"""
