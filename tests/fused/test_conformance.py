"""The standard's node cases, with the fused engine given every node that it can take."""

import pytest

from tests.support.conformance import PASS, REFUSED, check_suite, run_suite

pytestmark = pytest.mark.slow


def test_forcing_it_on_wherever_it_is_able_keeps_the_conformance_figures():
    outcomes = run_suite("tests.support.fused:forced_session")
    check_suite(outcomes, at_least=2150)


def test_by_name_it_is_right_or_refuses_when_the_session_is_made():
    outcomes = run_suite("tests.support.fused:named_session")
    check_suite(outcomes, at_least=700, may_refuse=[".*"])
    late = {
        n: o for n, o in outcomes.items() if o.verdict == REFUSED and "cannot r" not in o.detail
    }
    assert not late
    assert outcomes["test_softmax_axis_1"].verdict == PASS
