"""Typed tensors from the wire to the engine.

Write the code around an ONNX model as typed Python, trace it to one file, and run or serve that.

>>> import tensorwright as tw
>>> def double(x: tw.Output[tw.Int64]) -> dict[str, tw.Output[tw.Int64]]:
...     return {"y": x + x}
>>> with tw.Session(tw.trace(double, shapes={"x": ["n"]})) as session:
...     session.run({"x": [1, 2]})["y"].tolist()
[2, 4]
"""

import lazy_loader as _lazy_loader

from tensorwright._base.starting import fewer_collections as _fewer_collections

# `__init__.pyi` lists the public names. Each is imported on first use.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

# Running a model needs none of these, and they are slow to import.
_GRAPH_CLASSES = {
    "Graph",
    "Input",
    "Op",
    "Output",
    "OutputIndexedSlices",
    "OutputLike",
    "SparseOutput",
    "Variable",
}

# Pickles and tracebacks name a class's module, and the private ones may move. This cannot wait for
# first use, because a program can hold a `Tensor` or a `Model` without ever naming its class.
# Importing `load` is also what makes every `Model` picklable.
with _fewer_collections("import"):
    for _name in __all__:
        if _name == "load" or (_name[0].isupper() and _name not in _GRAPH_CLASSES):
            __getattr__(_name).__module__ = __name__
