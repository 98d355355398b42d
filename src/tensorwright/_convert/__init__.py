"""Between our graph and ONNX: `exporting` writes nodes, and `importing` reads them.

For example, `tw.argmax(x)` is one primitive. It is exported as seven nodes, since ONNX Runtime's
own `ArgMax` skips a NaN. The last gets a mark (`group_marks`), and so imports as that primitive.
"""
