"""The examples in the README, the manual and the docstrings all run."""

import ast
import doctest
import importlib
import pkgutil
import re
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tests.support.models import DIGITS

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\n)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def runnable_blocks(page):
    """Each block's code, moved down to its line in the page so that a traceback points at it."""
    text = page.read_text()
    return [
        "\n" * text.count("\n", 0, match.start(2)) + match[2]
        for match in BLOCK.finditer(text)
        if not match[1]
    ]


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if runnable_blocks(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples" / "digits").mkdir(parents=True)
    for folder in (tmp_path, tmp_path / "examples" / "digits"):
        shutil.copy(DIGITS, folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORWRIGHT_CACHE", str(tmp_path))
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for code in runnable_blocks(page):
        exec(compile(code, page, "exec"), vars(module))


def test_docstring_examples_run():
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    modules = [found.name for found in pkgutil.walk_packages(tw.__path__, "tensorwright.")]
    for module in ("tensorwright", *modules):
        path = importlib.util.find_spec(module).origin
        if ">>> " in (source := Path(path).read_text()):
            names = {"tw": tw, "np": np} | vars(importlib.import_module(module))
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Constant) and ">>> " in str(node.value):
                    runner.run(parser.get_doctest(node.value, names, path, path, node.lineno - 1))
    assert not runner.failures
    assert runner.tries > 5
