"""The corners of operators' attributes, on every engine, against oracles from the specification."""

import pytest

from tests.engines.sweeps.cases import FAMILIES, run_case
from tests.support import refusals
from tests.support.engines import NATIVE_ENGINES
from tests.support.isolation import CRASH, run_isolated

NAMES = [name for names in FAMILIES.values() for name in names]
SEEDS = dict.fromkeys(NAMES, 60) | dict.fromkeys(("pool", "resize", "conv", "normalization"), 240)


@pytest.mark.parametrize("family", NAMES)
def test_a_few_cases_are_right(family):
    for seed in range(6):
        verdict, detail = run_case("tests.support.conformance:auto", family, seed)
        assert verdict == "right", detail


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["auto", *NATIVE_ENGINES, "reference"])
def test_every_case_is_right_or_refused(engine):
    jobs = {
        f"{family} {seed}": (f"tests.support.conformance:{engine}", family, seed)
        for family, count in SEEDS.items()
        for seed in range(count)
    }
    results = run_isolated("tests.engines.sweeps.cases:run_case", jobs)
    assert not {name: found for name, found in results.items() if found[0] in ("wrong", CRASH)}
    refusals.check(f"sweeps-{engine}", results)
