"""Answers `peers.peer` with the functions of a script, in that script's environment."""

import pickle
import runpy
import sys
import traceback

replies, sys.stdout = sys.stdout.buffer, sys.stderr
del sys.argv[0]
functions = runpy.run_path(sys.argv[0])
while sys.stdin.buffer.peek():
    name, arguments = pickle.load(sys.stdin.buffer)
    try:
        reply = functions[name](*arguments)
    except Exception:  # Later calls still get their answers.
        reply = ChildProcessError(traceback.format_exc())
    pickle.dump(reply, replies)
    replies.flush()
