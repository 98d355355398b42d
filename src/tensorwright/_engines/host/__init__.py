"""The `"host"` engine: our own operators, on the `tokenizers` library, Pillow and NumPy.

Most work one row at a time (`operators.RowOperator`). For example, `Tokenize` turns `"A film."`
into five ids, and `"Loud!"` into four. `engine` joins such rows into the padded arrays that the
node returns, while a session's batcher takes them as they are and groups them by length.
"""

from tensorwright._engines.host.cuts import counting_cuts

__all__ = ["counting_cuts"]
