"""From columns and records to a model's inputs, and from its outputs back to columns.

Batch jobs, `Predictor` and the server's records all take this way. For a table with the columns
`Age` and `Income` and a model with the input `x: float32[n, 2]`:

1. `columns` binds `x` to those two names, however the table spells them.
2. A reader, `frames` or `records` gives the rows as a `Chunk` of columns.
3. `cells` and `lists` convert each column to float32, and note the cells that are bad.
4. `blocks` groups the good rows by shape, and `categories` checks them against the model's own.
5. `results` turns the batcher's outcomes into columns, in the rows' order.

`feeder` runs steps 3 and 4.
"""
