"""Jobs for worker processes: calls that kill or hang a bare engine."""

import os
import pkgutil
import signal
import sys

import numpy as np
import psutil

import tensorwright as tw
from tests.support.models import parse
from tests.support.resnet import resnet


def answer(make_session, graph, inputs):
    """The output `y` as a list, or the name of the error."""
    try:
        with pkgutil.resolve_name(make_session)(parse(graph)) as session:
            return session.run(inputs)["y"].tolist()
    except tw.Error as error:
        # A bad index is an InputError as well, and must still be caught as a RunError.
        return "RunError" if isinstance(error, tw.RunError) else type(error).__name__


def in_forked_children(make_session):
    """For each thing that a child does before it exits as usual: 0 works, 3 raises."""
    model, inputs = resnet((1,), 8, 32), {"pixels": np.ones((2, 3, 32, 32), np.float32)}
    make = pkgutil.resolve_name(make_session)
    session = make(model)
    wanted = session.run(inputs)["logits"].numpy()

    def check(results):
        np.testing.assert_allclose(results["logits"].numpy(), wanted, atol=1e-4)

    deeds = {
        "nothing": lambda: None,
        "close": session.close,
        "run": lambda: check(session.run(inputs)),
        "timeout": lambda: check(session.run(inputs, timeout=60)),
        "open": lambda: check(make(model).run(inputs)),
    }
    statuses = {}
    for name, deed in deeds.items():
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                deed()
            except (tw.RunError, tw.ModelError):
                sys.exit(3)
            sys.exit(0)
        statuses[name] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    check(session.run(inputs))
    return statuses


def megabytes_over_shapes(engine, count):
    """How far memory has grown after half of `count` different shapes, and after all of them."""
    weights = ", ".join(["0.1"] * 576)
    model = parse(f"""(float[1, 8, h, w] x) => (float[1, 8, h, w] y)
        <float[8, 8, 3, 3] k = {{{weights}}}> {{
            a = Conv<pads = [1, 1, 1, 1]>(x, k)  y = Conv<pads = [1, 1, 1, 1]>(a, k) }}""")
    session, process = tw.Session(model, engine, threads=1), psutil.Process()
    sizes = []
    for number in range(count + 1):
        session.run((np.ones((1, 8, 70 - number // 64, 70 - number % 64), np.float32),))
        if number % (count // 2) == 0:
            sizes.append(process.memory_info().rss / 2**20)
    return sizes[1] - sizes[0], sizes[2] - sizes[0]
