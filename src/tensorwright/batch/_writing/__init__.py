"""From tables to the bytes of a file, one module a format.

>>> import pyarrow as pa
>>> from tensorwright.batch._writing.json_lines import JsonLinesEncoder
>>> table = pa.table({"y": [0.5, float("nan")]})
>>> JsonLinesEncoder(table.schema).encode(table).splitlines()
[b'{"y":0.5}', b'{"y":"NaN"}']
"""
