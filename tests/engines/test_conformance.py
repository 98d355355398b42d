"""The ONNX standard's node cases, on each engine setting."""

import re
import warnings
from collections import Counter

import numpy as np
import pytest

from tests.support import conformance, refusals
from tests.support.conformance import PASS, ROUNDING, WRONG, check_suite, compare, run_suite
from tests.support.engines import NATIVE_ENGINES
from tests.support.isolation import CRASH

LEFT_ON_AUTO = {
    conformance.RANDOM: "random",
    r"test_attention_.*(bf16|fp16).*": "16-bit intermediates are kept wider",
    r"test_(dft_inverse|stft_with_window).*": "a sum that cancels leaves a last bit",
    r"test_geglu_tanh.*": "tanh rounds to -1 far from zero",
    r"test_(logsoftmax_small_log_probability|sce_small_loss).*": "the 1 + x in a logarithm rounds",
}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_auto_gets_every_case_right():
    outcomes = run_suite("tests.support.conformance:auto")
    check_suite(outcomes, at_least=2150)
    for name, outcome in outcomes.items():
        if outcome.verdict != PASS and not any(re.fullmatch(p, name) for p in LEFT_ON_AUTO):
            assert outcome.verdict == ROUNDING, name  # Last bits depend on the processor.
            warnings.warn(f"{name} also differs by rounding here: {outcome.detail}", stacklevel=1)


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("engine", NATIVE_ENGINES)
def test_a_named_engine_is_right_or_refuses(engine):
    outcomes = run_suite(f"tests.support.conformance:{engine}")
    print(dict(Counter(outcome.verdict for outcome in outcomes.values())))
    assert not {name: found for name, found in outcomes.items() if found.verdict in (WRONG, CRASH)}
    refusals.check(f"conformance-{engine}", outcomes)


@pytest.mark.parametrize(
    ("got", "wanted", "verdict"),
    [
        (np.float32([100, 1e-5]), np.float32([100, 0]), ROUNDING),
        (np.float32([100, 0.1]), np.float32([100, 0]), WRONG),
        (np.float32([3.4e38]), np.float32([np.inf]), WRONG),
        (np.float32([0]), np.float32([np.nan]), WRONG),
        (np.int64([2**53]), np.int64([2**53 + 1]), WRONG),
        (np.int32([1]), np.int64([1]), WRONG),
        (np.int64([[1]]), np.int64([1]), WRONG),
        ([np.int64([1])], [np.int64([1])], PASS),
    ],
)
def test_the_judge_tells_rounding_from_a_wrong_answer(got, wanted, verdict):
    assert compare(got, wanted, 1e-3, 1e-7).verdict == verdict
