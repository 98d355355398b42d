"""Whether a row's answer depends on the rows beside it, read from the imported graph.

`flow` follows the row axis from the inputs through each op, and `axes` says what a primitive does
to an axis. In `x / x.max(axis=0)`, `Max` combines the positions of the row axis, so its result is
mixed, and so is all that is computed from it. In `x / x.max(axis=1)` every value keeps to its row.
`mixing` turns the flows of the outputs into what a batcher needs to know.
"""

from tensorwright._model.rows.mixing import Mixing, find_mixing

__all__ = ["Mixing", "find_mixing"]
