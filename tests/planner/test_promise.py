"""Every engine setting agrees with NumPy on edge values, or says that it cannot."""

from collections import Counter

import pytest

from tests.support import awkward_inputs, op_table, random_graphs
from tests.support.engines import needs_openvino
from tests.support.isolation import run_isolated

SESSIONS = "tests.support.conformance:"
NEVER_REFUSE = ("auto", "tuned_to_openvino", "reference")
SETTINGS = [
    "auto",
    "onnxruntime",
    "reference",
    pytest.param("openvino", marks=needs_openvino),
    pytest.param("tuned_to_openvino", marks=needs_openvino),
]


def judge(setting, results, answered):
    allowed = {"exact"} if setting in NEVER_REFUSE else {"exact", "guarded", "refused"}
    assert not {key: result for key, result in results.items() if result[0] not in allowed}
    assert Counter(verdict for verdict, _ in results.values())["exact"] >= answered * len(results)


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
def test_each_operator_on_each_type(setting):
    jobs = {cell: (SESSIONS + setting, *cell) for cell in op_table.cells()}
    judge(setting, run_isolated("tests.support.op_table:run_cell", jobs), answered=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
def test_random_graphs(setting):
    jobs = {seed: (SESSIONS + setting, seed) for seed in range(500)}
    judge(setting, run_isolated("tests.support.random_graphs:run_seed", jobs), answered=0.25)


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_few_random_graphs(setting):
    results = {seed: random_graphs.run_seed(SESSIONS + setting, seed) for seed in range(25)}
    judge(setting, results, answered=0.1)


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("setting", ["auto", pytest.param("openvino", marks=needs_openvino)])
def test_empty_tensors_and_wild_values_neither_kill_nor_mislead(setting):
    jobs = awkward_inputs.jobs(SESSIONS + setting, per_operator=1)
    results = run_isolated("tests.support.awkward_inputs:run_variations", jobs)
    assert not {k: result for k, result in results.items() if result[0] not in ("right", "refused")}
    assert sum(verdict == "right" for verdict, _ in results.values()) > 100
