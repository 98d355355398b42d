"""Sessions on an NVIDIA GPU. Install as `device="gpu"` advises, and run pytest on this folder."""

import shutil

import numpy as np
import pytest

import tensorwright as tw
from tests.autodiff.test_variables import adam, by_hand, classifier, losses
from tests.support import conformance, op_table
from tests.support.importing import TINY, assert_close, feeds_for, on_bare_onnxruntime
from tests.support.isolation import run_isolated
from tests.support.models import DIGITS

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="it needs an NVIDIA GPU")
ON_GPU = "tests.support.conformance:on_gpu"
EXPORTS = [path for path in sorted(TINY.glob("*.onnx")) if "merged" not in path.name]


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_an_export_agrees_with_the_cpu(path):
    feeds = feeds_for(path, pixels=(12, 20))
    with tw.Session(path, device="gpu") as session:
        assert "(gpu" in session.explain()
        found = {name: result.numpy() for name, result in session.run(feeds).items()}
    assert_close(found, on_bare_onnxruntime(path, feeds), 1e-4)


def test_map():
    rows = np.random.default_rng(0).random((500, 64), np.float32)
    with tw.Session(DIGITS, device="gpu") as gpu, tw.Session(DIGITS) as cpu:
        found = [result["probabilities"].numpy() for result in gpu.map((row,) for row in rows)]
        np.testing.assert_allclose(found, cpu.run((rows,))["probabilities"].numpy(), atol=1e-5)


def test_training():
    with tw.Session(classifier(tw.train.Adam(0.1, weight_decay=0.5))[0], device="gpu") as trainer:
        losses(trainer, 10)
        np.testing.assert_allclose(trainer.variables["w"].numpy(), by_hand(adam, 10), atol=1e-5)


def test_onnxs_node_cases():
    outcomes = conformance.run_suite(ON_GPU)
    print({k: v for k, v in outcomes.items() if v.verdict not in ("pass", "rounding", "random")})
    conformance.check_suite(outcomes, 2100, [".*"])


def test_each_operator_on_each_type():
    jobs = {" on ".join(cell): (ON_GPU, *cell) for cell in op_table.cells()}
    results = run_isolated("tests.support.op_table:run_cell", jobs, workers=8)
    wrong = {key: result for key, result in results.items() if result[0] != "exact"}
    print(len(results), wrong)
    assert not wrong
