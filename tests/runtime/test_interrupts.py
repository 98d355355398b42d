"""Ctrl-C during calls that would outlast the test's timeout."""

import os
import subprocess
import sys

import pytest

from tests.support.engines import needs_openvino

pytestmark = pytest.mark.skipif(os.name != "posix", reason="they send themselves a signal")

PRELUDE = """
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
"""

ON_AN_ENGINE = """
session = tw.Session(parse(LONG_CHAIN), sys.argv[1], threads=1)
large = np.zeros((2400, 2400), np.float32)
check(session, lambda: session.run((large,)), ([[1]],))
session = tw.Session(parse(ENDLESS), sys.argv[1], threads=1)
x = np.zeros((300, 300), np.float32)
check(session, lambda: next(session.map([(10**9, x)])), (1, x))
print(signal.set_wakeup_fd(-1))
"""

COMPILED = """
x = tw.placeholder(tw.Float32, ["tokens", 64], "x")
y = tw.nn.softmax(x @ tw.matrix_transpose(x), axis=-1) @ x
with tw.Session(tw.Model.from_outputs({"y": y}), "fused", threads=2) as session:
    large, small = np.zeros((1 << 20, 64), "float32"), np.ones((2, 64), "float32")
    check(session, lambda: session.run((large,)), (small,))
"""


def printed_by(script, config, *arguments):
    command = [sys.executable, "-c", PRELUDE + script, *arguments]
    return subprocess.check_output(command, cwd=config.rootpath, text=True).split()


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "engine", ["onnxruntime", pytest.param("openvino", marks=[needs_openvino, pytest.mark.slow])]
)
def test_ctrl_c_stops_the_engine_and_the_session_lives_on(engine, pytestconfig):
    assert printed_by(ON_AN_ENGINE, pytestconfig, engine) == ["True", "True", "-1"]


@pytest.mark.timeout(60)
def test_ctrl_c_stops_a_kernel_that_would_run_for_half_an_hour(pytestconfig):
    assert printed_by(COMPILED, pytestconfig) == ["True"]
