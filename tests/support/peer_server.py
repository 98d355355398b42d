"""Answers `peers.peer` with the functions of a script, in that script's environment."""

import pickle
import runpy
import sys

replies, sys.stdout = sys.stdout.buffer, sys.stderr
del sys.argv[0]
functions = runpy.run_path(sys.argv[0])
while sys.stdin.buffer.peek():
    name, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(functions[name](*arguments), replies)
    replies.flush()
