"""The record of refusals catches a new one."""

import pytest

from tests.support import refusals


@pytest.fixture(autouse=True)
def record(tmp_path, monkeypatch):
    monkeypatch.setattr(refusals, "_TESTS", tmp_path)
    with monkeypatch.context() as rewriting:
        rewriting.setenv(refusals._REWRITE, "1")
        refusals.check("r", {"a": ("refused", ""), "b": ("guarded", ""), "c": ("exact", "")})


@pytest.mark.parametrize(
    ("name", "verdict"), [("b", "refused"), ("c", "guarded"), ("d", "refused")]
)
def test_a_new_or_wider_refusal_fails(name, verdict):
    with pytest.raises(AssertionError, match="the reason"):
        refusals.check("r", {name: (verdict, "the reason")})


def test_recorded_refusals_pass_and_one_that_is_gone_warns():
    with pytest.warns(UserWarning, match=r"now answered: \['b'\]"):
        refusals.check("r", {"a": ("refused", ""), "b": ("exact", "")})
