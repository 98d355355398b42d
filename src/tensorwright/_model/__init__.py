"""`Model`: an immutable ONNX model, which can be saved, called in a graph, traced or cut.

    encoder = tw.load("encoder.onnx")
    x = tw.placeholder(tw.Float32, ["n", 4], "x")
    y = encoder({"x": x})["y"]                # `calling` adds one op that stands for the model
    whole = Model.from_outputs({"y": y * 2})  # the exporter copies the model's nodes in

`tracing` does the same from an annotated function, and `prepared` holds what a session works out
about a model. Modules that import onnx or the graph layers are imported on first use only.
"""

from tensorwright._model.model import Model

__all__ = ["Model"]
