"""Plain JSON records in and out, over HTTP, for people with curl.

`POST /models/m/predict` takes `{"age": 41, "city": "Paris"}`, a list of such records, or the bytes
of a picture. Each record is one row, and is bound to the inputs as a row of a table is.
"""
