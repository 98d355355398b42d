"""From ONNX to a graph of our own primitives, with types and symbolic sizes.

`importer` walks the nodes in order. Each operator has a rule in `rules`: a short function of the
library's own ops. `Flatten`, say, is one `reshape`, so it needs no shape rule or NumPy meaning of
its own. A node that no rule covers stays one opaque op, which `opaque` gives its types.

Declared shapes are never read, except those of the inputs, which each call checks. While the rules
run, a solver collects what they find out about sizes. For MiniLM it learns that `tokens` must be at
most 512 for a slice of the position table to have `tokens` rows. The imported graph means what the
model does wherever such `requirements` hold.
"""

from tensorwright._convert.importing.imported import ImportedGraph
from tensorwright._convert.importing.importer import import_model

__all__ = ["ImportedGraph", "import_model"]
