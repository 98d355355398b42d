"""mypy and pyright flag every ill-typed line and nothing else, and the library agrees with them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tensorwright as tw
from tests.typing.pairs import GENERIC, PAIRS, PRELUDE

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("*.py"))


def names():
    scope = {}
    exec(PRELUDE, scope)
    return scope


@pytest.mark.parametrize(("wrong", "right", "dtype"), PAIRS, ids=[pair[0] for pair in PAIRS])
def test_what_is_ill_typed_raises_when_built(wrong, right, dtype):
    scope = names()
    with pytest.raises(tw.DTypeError):
        eval(wrong, scope)
    assert eval(right, scope).dtype is eval(dtype, scope)


def test_the_generic_functions_run():
    scope = names()
    exec(GENERIC, scope)
    assert tw.evaluate(scope["square"](tw.constant([2, 3, 4]))).tolist() == [-5, -17]


def output_of(*command, folder):
    # Otherwise pyright's launcher asks the package index whether it is the latest.
    environment = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", *command]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True
    ).stdout


def mypy(files, folder):
    flags = ["--strict", "--ignore-missing-imports", "--follow-imports=silent", "--output=json"]
    lines = output_of("mypy", *flags, *files, folder=folder).splitlines()
    found = [json.loads(line) for line in lines if line]
    return {
        (Path(e["file"]).name, e["line"]): e["message"] for e in found if e["severity"] == "error"
    }


def pyright(files, folder):
    settings = {"extraPaths": sorted({str(example.parent) for example in EXAMPLES})}
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    printed = output_of(
        "pyright", "--outputjson", "--pythonpath", sys.executable, *files, folder=folder
    )
    found = json.loads(printed)["generalDiagnostics"]
    return {(Path(e["file"]).name, e["range"]["start"]["line"] + 1): e["message"] for e in found}


@pytest.mark.slow
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_flags_exactly_the_ill_typed_lines(checker, tmp_path):
    wrong = [f"wrong_{at} = {pair[0]}\n" for at, pair in enumerate(PAIRS)]
    right = [f"assert_type({twin}, Output[{dtype}])\n" for _, twin, dtype in PAIRS]
    (tmp_path / "wrong.py").write_text(PRELUDE + "".join(wrong))
    (tmp_path / "right.py").write_text(PRELUDE + "".join(right) + GENERIC)
    flagged = checker(["wrong.py", "right.py", *EXAMPLES], tmp_path)
    expected = {("wrong.py", at): line for at, line in enumerate(wrong, PRELUDE.count("\n") + 1)}
    missed = [line for place, line in expected.items() if place not in flagged]
    unexpected = {place: message for place, message in flagged.items() if place not in expected}
    assert not missed and not unexpected, json.dumps([missed, list(unexpected.items())], indent=1)
