"""A resumed job never joins the answers of two versions of a Python function."""

import functools
import json
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tensorwright.batch._checkpoint import FUNCTION
from tensorwright.batch._function_hash import function_hash
from tests.support.batch import write
from tests.support.cli import tensorwright

MODULES = {
    "shop.py": """import logging, threading, numpy as np, tensorwright as tw
import shop_rates
RATE, NAMES, WEIGHTS, LOCK = 2, {"a", "b"}, np.float32([1, 1]), threading.Lock()
class Tax:
    SHARE = 3
    @property
    def share(self): return self.SHARE
def discount(x, by=4): return x - by
def unused(): return 5
def price(inputs):
    import shop_late
    logging.getLogger("shop").debug("%s", [NAMES, LOCK])
    x = inputs["x"].numpy() * RATE * WEIGHTS[0] + Tax().share + shop_late.FEE
    return {"y": discount(shop_rates.convert(x))}
model = tw.serving.Function(price, tw.Signature(*[[tw.Field(x, tw.Float32, ["n"])] for x in "xy"]))
""",
    "shop_rates.py": "def convert(x): return x * 6",
    "shop_late.py": "FEE = 7",
}


@pytest.fixture
def job(monkeypatch):
    """Runs the job as a new process would, after a change to the text of its modules."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", [*sys.path])
    write("in.csv", "x\n1\nz\n1\n")

    def run(old="", new="", *flags):
        for name, text in MODULES.items():
            write(name, text.replace(old, new))
            sys.modules.pop(name.removesuffix(".py"), None)
        flags = "-o", "out.csv", "--chunk-rows", 1, *flags
        return tensorwright("batch", "shop:model", "in.csv", *flags)

    assert "'z'" in run().err
    return run


def test_a_change_to_what_the_function_reaches_is_refused(job):
    for old in ("= 2", '"b"', "[1, 1]", "= 3", "by=4", "* 6", "= 7"):
        new = '"c"' if old == '"b"' else old.replace(next(filter(str.isdigit, old)), "9")
        assert "different function" in job(old, new, "--errors", "bad.csv").err, old
    unrelated = "def unused(): return 5", "# A note.\n\ndef unused(): return 9"
    assert "Resumed after 1" in job(*unrelated, "--errors", "bad.csv").out


def test_a_checkpoint_from_before_functions_were_followed_resumes(job):
    path = Path("out.csv.partial/checkpoint.json")
    state = json.loads(path.read_text())
    del state["job"][FUNCTION]
    path.write_text(json.dumps(state))
    assert "Resumed after 1" in job("", "", "--errors", "bad.csv").out


class Scaler:
    def __init__(self, rate):
        self.rate, self.lock = rate, threading.Lock()

    def __call__(self, x):
        return x * self.rate


def calling_a_model(rate):
    x = tw.placeholder(tw.Float32, ["n"], "x")
    return Scaler(tw.Model.from_outputs({"y": x * rate}))


@pytest.mark.parametrize(
    "make",
    [
        lambda rate: lambda x: x * rate,
        lambda rate: functools.partial(np.multiply, rate),
        lambda rate: functools.cache(lambda x: x * rate),
        lambda rate: Scaler({"rate": np.float32(rate)}).__call__,
        Scaler,
        calling_a_model,
    ],
)
def test_settings_count_wherever_they_are_held(make):
    assert function_hash(make(2)) == function_hash(make(2)) != function_hash(make(3))
