"""From a host node's operands to rows of strings."""

from collections.abc import Sequence

import numpy as np

from tensorwright._base.errors import ShapeError
from tensorwright._tensor.incoming import Array


def cells_of(operands: Sequence[Array]) -> list[tuple[bytes, ...]]:
    """Each row's strings as bytes, whether they were fed or came as text from another engine.

    After the first operand, one string may serve for all rows, as an input's default does.
    """
    if any(x.ndim != 1 or len(x) not in (1, len(operands[0])) for x in operands):
        shapes = " and ".join(str(list(x.shape)) for x in operands)
        raise ShapeError(f"Expected one string for each row, in shape [n]; got {shapes}.")
    whole = (np.broadcast_to(column, operands[0].shape) for column in operands)
    columns = ([x.encode() if isinstance(x, str) else x for x in column] for column in whole)
    return list(zip(*columns, strict=True))
