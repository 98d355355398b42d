"""The planner's checks, with the fused engine given every node that it can take."""

import pytest

from tests.support import op_table, random_graphs, refusals
from tests.support.conformance import check_suite, run_suite

pytestmark = pytest.mark.slow

FORCED = "tests.support.fused:forced_session"


def test_forcing_it_on_wherever_it_is_able_keeps_the_conformance_figures():
    outcomes = run_suite(FORCED)
    check_suite(outcomes, at_least=2150)


def test_by_name_it_is_right_or_its_refusal_is_on_record():
    outcomes = run_suite("tests.support.fused:named_session")
    check_suite(outcomes, at_least=1000, may_refuse=[".*"])
    refusals.check("compiler", outcomes)


def test_forced_on_it_keeps_every_operator_exact_on_every_type():
    outcomes = {cell: op_table.run_cell(FORCED, *cell) for cell in op_table.cells()}
    assert not {cell: found for cell, found in outcomes.items() if found[0] != "exact"}


def test_forced_on_it_keeps_random_mixed_graphs_exact():
    outcomes = {seed: random_graphs.run_seed(FORCED, seed) for seed in range(300)}
    assert not {seed: found for seed, found in outcomes.items() if found[0] != "exact"}
