"""The hub's models, as PyTorch's two exporters and optimum write them."""

import subprocess
import sys

import pytest

import tensorwright as tw
from tests.support.hub import exported
from tests.support.importing import (
    assert_close,
    feeds_for,
    interpreted,
    merged_decoder_feeds,
    on_bare_onnxruntime,
    unnamed_product_sizes,
)
from tests.support.models import run, wrapped

pytestmark = pytest.mark.timeout(1800)  # The first test installs PyTorch.
NAMES = ["reranker", "distilbert", "distilbert-dynamo", "distilgpt2", "dinov2", "resnet"]


@pytest.mark.parametrize("name", NAMES)
def test_the_whole_graph_is_understood_and_runs(name):
    model = tw.load(exported(name))
    graph = model._analysis.imported
    assert graph.opaque_ops() == []
    assert unnamed_product_sizes(graph) == []
    feeds = feeds_for(model, pixels=(112, 112))
    wanted = interpreted(model, feeds, float64=True, may_assume=True)
    assert_close(on_bare_onnxruntime(exported(name), feeds), wanted, 1e-4)
    assert_close(run(model, feeds), wanted, 1e-5)


@pytest.mark.parametrize("name", ["t5", "whisper"])
def test_a_merged_decoder_takes_an_empty_cache(name):
    path = exported(name, "decoder_model_merged.onnx")
    for model in (tw.load(path), wrapped(path)):
        for cached in (False, True):
            feeds = merged_decoder_feeds(model, cached)
            assert_close(run(model, feeds), on_bare_onnxruntime(path, feeds), 1e-4)


def test_bench_makes_inputs_for_a_decoder():
    command = ["tensorwright", "bench", exported("distilgpt2"), "--budget", "0.5"]
    assert "latency" in subprocess.check_output([sys.executable, "-m", *command], text=True)
