import subprocess
import sys

import pytest

from scripts.protos import SOURCE, compile_all


def test_the_descriptors_are_current():
    stored = {path: path.read_bytes() for path in SOURCE.rglob("*.binpb")}
    assert stored == compile_all(), "Run python scripts/protos.py"


OURS = "import tensorwright as tw; ours = tw.tensor([1, 2]).to_proto('onnx')"


@pytest.mark.parametrize("imports", [f"{OURS}; import onnx", f"import onnx; {OURS}"])
def test_works_beside_onnx_in_either_order(imports):
    check = "assert type(ours) is not onnx.TensorProto; assert list(ours.dims) == [2]"
    subprocess.run([sys.executable, "-c", f"{imports}; {check}"], check=True)


def test_small_messages_load_neither_a_peer_nor_a_compiler():
    script = """
import sys, tensorwright as tw
assert "google.protobuf" not in sys.modules
for format in ("onnx", "hydrosphere3"):
    tw.Tensor.from_bytes(tw.tensor(list(range(1000))).to_bytes(format), format)
assert not {"onnx", "llvmlite", "ml_dtypes"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
