"""Columns of text, handled whole."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()


def join(*parts: pa.Array | str) -> pa.Array:
    """For each row, the parts one after another. A null in any part gives a null."""
    typed = [pa.scalar(part, TEXT) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*typed)


def content(text: pa.Array) -> pa.Buffer:
    """The bytes of all the cells of a `TEXT` column, end to end and without a copy."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return pa.py_buffer(b"")
    start, end = np.frombuffer(offsets, np.int64)[[text.offset, text.offset + len(text)]].tolist()
    return data.slice(start, end - start)
