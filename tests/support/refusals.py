"""The record of what each engine refuses, by name, so that no test can pass by refusing.

When a change is meant to alter what an engine refuses, rewrite the record and read its diff:

    python -m tests.support.refusals [pytest's arguments, such as -k "operator and openvino"]
"""

import os
import sys
import warnings
from pathlib import Path

import pytest

_TESTS = Path(__file__).parents[1] / "engines"
_RECORDING_TESTS = (
    *("test_conformance.py", "test_hazards.py", "test_promise.py", "test_sweeps.py"),
    *("../compiler/test_conformance.py", "../compiler/test_operators.py"),
)
_REWRITE = "TENSORWRIGHT_REWRITE_REFUSALS"
# A session is "refused" as it opens. A call is "guarded" if it raises for the values in it.
_REFUSALS = ("guarded", "refused")


def check(record, results):
    """Fail if any of `results`, a `(verdict, detail)` by name, is a refusal that is not on record.

    A recorded refusal that is now answered only warns, so that a better engine breaks nothing.
    """
    path = _TESTS / "refusals" / f"{record}.txt"
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    recorded = dict(line.rsplit(": ", 1) for line in lines)
    found = {name: verdict for name, (verdict, _) in results.items() if verdict in _REFUSALS}
    if os.environ.get(_REWRITE):
        not_run = {name: verdict for name, verdict in recorded.items() if name not in results}
        _write(path, not_run | found)
        return
    new = {
        name: results[name]
        for name, verdict in found.items()
        if recorded.get(name) not in (verdict, "refused")
    }
    assert not new, f"{path.name} lacks these. If they are meant, run `python -m {__name__}`: {new}"
    if answered := sorted(recorded.keys() & results.keys() - found.keys()):
        warnings.warn(f"{path.name} lists these, which are now answered: {answered}", stacklevel=2)


def _write(path, verdicts):
    if verdicts:
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{n}: {v}\n" for n, v in sorted(verdicts.items())), "utf-8")
    else:
        path.unlink(missing_ok=True)


if __name__ == "__main__":
    os.environ[_REWRITE] = "1"
    files = [str(_TESTS / name) for name in _RECORDING_TESTS]
    sys.exit(pytest.main([*files, "-m", "", "--timeout", "3600", *sys.argv[1:]]))
