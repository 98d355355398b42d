"""Functions for `tensorwright serve module:object`."""

import os
import time
from pathlib import Path

import tensorwright as tw
from tensorwright.serving import Function


def _nap(inputs):
    if ledger := os.environ.get("LEDGER"):
        with Path(ledger).open("a") as file:
            file.write(f"{inputs['id'].item()}\n")
    time.sleep(inputs["seconds"].item())
    return {"pid": os.getpid()}


nap = Function(
    _nap,
    tw.Signature(
        [
            tw.Field("seconds", tw.Float64, []),
            tw.Field("id", tw.Int64, [], optional=True),
            tw.Field("ballast", tw.UInt8, optional=True),
        ],
        [tw.Field("pid", tw.Int64, [])],
    ),
)
