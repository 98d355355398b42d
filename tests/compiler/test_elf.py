"""Our own loader of object files agrees with LLVM's, and leaves it whatever it does not know."""

import ctypes

import pytest

from tensorwright._compiler.llvm import elf, jit

pytestmark = pytest.mark.skipif(not elf.IS_NATIVE, reason="LLVM loads all code here")

TEXT = """
@table = private {kind} [3 x i64] [i64 -5, i64 -7, i64 -11], align 64
declare i64 @llabs(i64)
define void @f(ptr %out, i64 %at) nounwind {{
  %place = getelementptr i64, ptr @table, i64 %at
  %found = load volatile i64, ptr %place
  %size = call i64 @llabs(i64 %found) nobuiltin
  store i64 %size, ptr %out
  ret void
}}"""


@pytest.mark.parametrize(
    ("kind", "is_native", "is_ours"),
    [("constant", True, True), ("constant", False, False), ("global", True, False)],
)
def test_code_finds_its_constants_and_the_c_library(kind, is_native, is_ours, monkeypatch):
    monkeypatch.setattr(elf, "IS_NATIVE", is_native)
    code = jit.compilation(TEXT.format(kind=kind), jit.host()).object_file()
    assert bool(elf.load(code)) == is_ours
    jit.MachineCode([code], jit.host()).function("f", 2)(out := (ctypes.c_int64 * 1)(), 2)
    assert out[0] == 11


def test_a_function_that_the_process_lacks_is_left_to_llvm():
    text = TEXT.format(kind="constant").replace("llabs", "no_such_function")
    assert elf.load(jit.compilation(text, jit.host()).object_file()) is None


def test_another_cpu_is_asked_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWRIGHT_CACHE", str(tmp_path))
    own, host = jit.host(), jit.host.__wrapped__
    assert host() == own
    monkeypatch.setattr(jit, "_detected", lambda: "another")
    assert host() == own
    monkeypatch.setitem(jit.__cpu_features__, "AVX2", not jit.__cpu_features__["AVX2"])
    assert host() == "another"
