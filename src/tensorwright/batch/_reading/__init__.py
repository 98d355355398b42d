"""From files to chunks of rows, one module a format.

`files` lists the input, a `Reader` turns one file into chunks, and `source` joins the readers. A
CSV file with a header and 100,000 rows, read 65,536 rows at a time, gives two chunks. They end at
lines 65,537 and 100,001, and reading can resume at either.
"""
