"""The `tensorwright` command: parse, call the library, print.

Each file in `commands/` is one command, whose `command` function Typer turns into flags. For
`tensorwright run m.onnx x='[1,2]' -o y.npy`, `app` imports `commands/run.py` alone, `call_files`
reads x and writes y, and any `tw.Error` leaves through `terminal` as one message and status 1.
"""

from tensorwright._cli.app import main

__all__ = ["main"]
