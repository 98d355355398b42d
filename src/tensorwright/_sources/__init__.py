"""From a file, bytes or a hub address to a `Model`.

For a file, this layer only finds the bytes; `_onnx.reading` makes sense of them.
For example, `load("hf://owner/repo@v2/onnx/model.onnx")` has `hub` download that file into the
hub's cache, and reads it from there. If the model keeps its weights in `model.onnx_data`, the
reader calls back, and `hub` downloads that from the same folder and revision.

A whole `repository` holds the parts of a model, and `pretrained` puts them together: a network
from `architectures`, inside one of the `tasks`.
"""

from tensorwright._sources.loading import load
from tensorwright._sources.opening import Source
from tensorwright._sources.options import ModelKeywords

__all__ = ["ModelKeywords", "Source", "load"]
