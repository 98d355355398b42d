"""The ONNX standard's node cases, run through the public `Session`."""

import functools
import logging
import math
import pkgutil
import re
import warnings
from collections import Counter
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

import tensorwright as tw
from tensorwright._planning import compiling as planning
from tensorwright._planning import routing
from tests.support.isolation import CRASH, run_isolated

PASS, ROUNDING, WRONG, REFUSED = "pass", "rounding", "wrong", "refused"
_SEVERITY = [PASS, ROUNDING, WRONG]

RANDOM = r"test_(training_dropout|bernoulli)(?!.*zero_ratio).*"
"""The cases whose values cannot be compared. Their types and shapes still are."""


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


def auto(model):
    return tw.Session(model, threads=1)


def onnxruntime(model):
    return tw.Session(model, "onnxruntime", threads=1)


def openvino(model):
    return tw.Session(model, "openvino", threads=1)


def reference(model):
    return tw.Session(model, "reference")


def on_gpu(model):
    return tw.Session(model, device="gpu", threads=1)


def without_fusion():
    """A context in which no element-wise region pays."""
    return mock.patch.object(routing, "CUT_COST", math.inf)


def openvino_first(model):
    """`"auto"` with OpenVINO as its first engine, as on a device that only OpenVINO has."""
    first, second, last = planning.automatic_engines()
    reordered = mock.patch.object(planning, "automatic_engines", lambda: [second, first, last])
    with reordered, without_fusion():
        return tw.Session(model, threads=1)


@functools.cache
def cases():
    """The cases that the installed onnx package builds, by name. None downloads anything."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in collect_testcases(None)}


def run_suite(make_session, only=None):
    """The outcome of each case that matches `only`, on the sessions of `"module:function"`."""
    jobs = {
        name: (make_session, name, case.model, case.data_sets, case.rtol, case.atol)
        for name, case in cases().items()
        if re.search(only or "", name)
    }
    results = run_isolated(f"{__name__}:run_case", jobs)
    return {name: Outcome(*result) for name, result in results.items()}


def check_suite(outcomes, at_least, may_refuse=()):
    """Assert that enough pass, and that none crashes, is wrong, or is refused unless allowed."""
    print(dict(Counter(outcome.verdict for outcome in outcomes.values())))
    failures = {
        name: outcome
        for name, outcome in outcomes.items()
        if outcome.verdict in (WRONG, CRASH)
        or (outcome.verdict == REFUSED and not any(re.fullmatch(p, name) for p in may_refuse))
    }
    assert not failures
    assert sum(outcome.verdict == PASS for outcome in outcomes.values()) >= at_least


def run_case(make_session, name, model, data_sets, rtol, atol):
    """Run one case in this process."""
    logging.getLogger("tensorwright").setLevel(logging.ERROR)
    names = [value.name for value in model.graph.input]
    outcomes = []
    try:
        with pkgutil.resolve_name(make_session)(model) as session:
            for inputs, expected in data_sets:
                results = session.run(dict(zip(names, map(_plain, inputs), strict=False)))
                for result, wanted in zip(results.values(), expected, strict=True):
                    got = result.item() if result.dtype is tw.Variant else result.numpy()
                    outcomes.append(compare(got, _plain(wanted), rtol, atol))
    except tw.Error as error:
        return Outcome(REFUSED, str(error))
    except Exception as error:
        return Outcome(CRASH, f"{error!r} escaped")
    worst = max(outcomes, key=lambda outcome: _SEVERITY.index(outcome.verdict))
    if worst.verdict != PASS and re.fullmatch(RANDOM, name) and "expected" not in worst.detail:
        return Outcome("random")
    return worst


def compare(got, wanted, rtol, atol):
    """Integers must be exact. Floats pass within the case's tolerance, or differ by rounding."""
    if wanted is None or got is None:
        return Outcome(PASS) if got is wanted else Outcome(WRONG, f"expected {wanted}, got {got}")
    if isinstance(wanted, list):
        if not isinstance(got, list) or len(got) != len(wanted):
            return Outcome(WRONG, f"expected a sequence of {len(wanted)}")
        parts = [compare(a, b, rtol, atol) for a, b in zip(got, wanted, strict=True)]
        return max(parts, key=lambda part: _SEVERITY.index(part.verdict), default=Outcome(PASS))
    if not isinstance(got, np.ndarray) or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        found = f"{got.dtype}{got.shape}" if isinstance(got, np.ndarray) else type(got)
        return Outcome(WRONG, f"expected {wanted.dtype}{wanted.shape}, got {found}")
    if "float" not in wanted.dtype.name:
        differing = int((got != wanted).sum())
        return Outcome(WRONG, f"{differing} of {got.size} differ") if differing else Outcome(PASS)
    a, b = got.astype(np.float64), wanted.astype(np.float64)
    if np.allclose(a, b, rtol, atol, equal_nan=True):
        return Outcome(PASS)
    # A few units in the last place of the largest element, or of the 1 in a log(1 + x).
    scale = np.abs(b[np.isfinite(b)]).max(initial=1)
    epsilon = float(ml_dtypes.finfo(wanted.dtype).eps)
    allowed = {1: 0, 2: 4}.get(wanted.dtype.itemsize, 64) * epsilon * scale
    with np.errstate(invalid="ignore"):
        detail = f"off by {np.nanmax(np.abs(a - b), initial=0):.2g} in values up to {scale:.2g}"
    return Outcome(ROUNDING if np.allclose(a, b, 0, allowed, equal_nan=True) else WRONG, detail)


def _plain(value):
    if isinstance(value, list):
        return [_plain(element) for element in value]
    if value is None:
        return None
    array = (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )
    return array.astype(object) if array.dtype.kind in "US" else array
