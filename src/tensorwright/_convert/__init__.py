"""Between our graph and ONNX."""
