"""From a graph to ONNX. `export` tells the stages.

    x = tw.placeholder(tw.Float32, ["n"], "x")
    skeleton = export({"x": x}, {"y": x * 2}, metadata={}, opset=None)

Here the multiplication's lowering asks the `builder` for one `Mul` node and one constant. They are
kept in `draft` and `initializers`, and written into `skeleton.proto` at the end.
"""
