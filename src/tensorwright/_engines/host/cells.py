"""From a host node's operands to rows of strings."""

from collections.abc import Sequence

import numpy as np

from tensorwright._base.errors import ShapeError
from tensorwright._tensor.incoming import Array


def cells_of(operands: Sequence[Array]) -> list[tuple[bytes, ...]]:
    """Each row's strings as bytes, whether they were fed or came as text from another engine.

    One string may serve for all rows, as an input's default does.
    """
    if any(x.ndim != 1 for x in operands) or len({len(x) for x in operands} - {1}) > 1:
        shapes = " and ".join(str(list(x.shape)) for x in operands)
        raise ShapeError(f"Expected one string for each row, in shape [n]; got {shapes}.")
    whole = np.broadcast_arrays(*operands)
    columns = ([x.encode() if isinstance(x, str) else x for x in column] for column in whole)
    return list(zip(*columns, strict=True))
