"""Ctrl-C during calls that would outlast the test's timeout."""

import subprocess
import sys

import pytest

from tests.support.engines import needs_openvino

SCRIPT = """
import os, signal, sys, threading, time
import numpy as np
import tensorwright as tw
from tensorwright._base import interrupts
from tests.runtime.test_task import ENDLESS, LONG_CHAIN
from tests.support.models import parse

def interrupt_the_engine():
    while not interrupts._watcher(os.getpid()).watched:
        time.sleep(0.01)
    time.sleep(0.2)  # Only so that the engine has likely begun. The call must stop in any case.
    os.kill(os.getpid(), signal.SIGINT)

def check(session, call, small):
    expected = session.run(small)
    threading.Thread(target=interrupt_the_engine).start()
    try:
        call()
    except KeyboardInterrupt:
        print(session.run(small) == expected)

signal.signal(signal.SIGINT, signal.default_int_handler)
interrupts._watcher(os.getpid())
session = tw.Session(parse(LONG_CHAIN), sys.argv[1], threads=1)
large = np.zeros((2400, 2400), np.float32)
check(session, lambda: session.run((large,)), ([[1]],))
session = tw.Session(parse(ENDLESS), sys.argv[1], threads=1)
x = np.zeros((300, 300), np.float32)
check(session, lambda: next(session.map([(10**9, x)])), (1, x))
print(signal.set_wakeup_fd(-1))
"""


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "engine", ["onnxruntime", pytest.param("openvino", marks=[needs_openvino, pytest.mark.slow])]
)
def test_ctrl_c_stops_the_engine_and_the_session_lives_on(engine, pytestconfig):
    command = [sys.executable, "-c", SCRIPT, engine]
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    assert printed.split() == ["True", "True", "-1"]
