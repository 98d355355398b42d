"""Every engine setting agrees with NumPy on edge values, or says that it cannot."""

import pytest

from tests.support import awkward_inputs, op_table, random_graphs, refusals
from tests.support.engines import needs_openvino
from tests.support.isolation import run_isolated

SESSIONS = "tests.support.conformance:"
NEVER_REFUSE = ("auto", "openvino_first", "reference")
SETTINGS = [
    "auto",
    "onnxruntime",
    "reference",
    pytest.param("openvino", marks=needs_openvino),
    pytest.param("openvino_first", marks=needs_openvino),
]


def judge(suite, setting, results):
    allowed = {"exact"} if setting in NEVER_REFUSE else {"exact", "guarded", "refused"}
    assert not {key: result for key, result in results.items() if result[0] not in allowed}
    refusals.check(f"{suite}-{setting}", results)


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
def test_each_operator_on_each_type(setting):
    jobs = {" on ".join(cell): (SESSIONS + setting, *cell) for cell in op_table.cells()}
    judge("operators", setting, run_isolated("tests.support.op_table:run_cell", jobs))


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
def test_random_graphs(setting):
    jobs = {f"seed {seed:03}": (SESSIONS + setting, seed) for seed in range(500)}
    judge("graphs", setting, run_isolated("tests.support.random_graphs:run_seed", jobs))


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_few_random_graphs(setting):
    make = SESSIONS + setting
    results = {f"seed {seed:03}": random_graphs.run_seed(make, seed) for seed in range(25)}
    judge("graphs", setting, results)


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("setting", ["auto", pytest.param("openvino", marks=needs_openvino)])
def test_empty_tensors_and_wild_values_neither_kill_nor_mislead(setting):
    jobs = awkward_inputs.jobs(SESSIONS + setting, per_operator=1)
    results = run_isolated("tests.support.awkward_inputs:run_variations", jobs)
    allowed = ("right", "guarded", "refused")
    assert not {k: result for k, result in results.items() if result[0] not in allowed}
    refusals.check(f"awkward-{setting}", results)
