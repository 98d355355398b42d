"""A sample of everything public that can be pickled.

`python -m tests.support.pickles FILE` records them, as `tests/fixtures/pickles-1.pickle` was with
release 0.1.0. Sessions, tasks, scopes and outputs cannot be pickled.
"""

import pickle
import sys
from pathlib import Path

import tensorwright as tw
from tests.support.models import parse

FIXTURES = Path(__file__).parents[1] / "fixtures"


def values():
    """Things that compare by value."""
    sequence = "(seq(float[n]) x, optional(int8[1]) o) => (seq(float[n]) y) { y = Identity(x) }"
    inner = tw.Field("n", tw.UInt64, [None], labels=["a"], profile="text")
    nested = tw.Field("m", tw.Map, ["n"], optional=True, fields=[inner])
    dtypes = [getattr(tw, name) for name in tw.dtypes.__all__ if name in tw.__all__]
    numeric = [dtype for dtype in dtypes if getattr(dtype, "byte_size", None)]
    return {
        **{f"{dtype} tensor": tw.tensor([dtype.one] * 2, dtype) for dtype in numeric},
        "string tensor": tw.tensor([["é", ""]]),
        "map tensor": tw.tensor([{"text": tw.tensor([b"\xff"])}], tw.Map),
        "resource tensor": tw.tensor(3, tw.Resource),
        "shapes": [tw.Shape(["n", 2, None]), tw.Shape(None)],
        "field": inner,
        "signature": tw.Signature([nested], [], name="s"),
        "signature with a sequence": tw.load(parse(sequence)).signature,
        "limits": tw.DecodeLimits(max_rank=3),
        "part": tw.Part("onnxruntime", None, ("node",)),
        "tuning": tw.Tuning("latency", (tw.Trial("untuned", 1.0, 0.0, "chosen"),)),
    }


def models():
    return {
        "loaded model": tw.load(FIXTURES / "model-1.onnx"),
        "traced model": tw.Model.from_outputs({"y": tw.placeholder(tw.Int8, ["n"], "x") + 1}),
    }


if __name__ == "__main__":
    others = {"error": tw.ShapeError("cause"), "empty graph": tw.Graph()}
    groups = {
        "values": values(),
        "models": models(),
        "others": others,
    }
    # Each is pickled alone, so that a failure names it.
    pickles = {
        group: {name: pickle.dumps(thing) for name, thing in things.items()}
        for group, things in groups.items()
    }
    Path(sys.argv[1]).write_bytes(pickle.dumps(pickles))
