"""Tiny models with random weights, as real exporters wrote them."""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._model.examples import example_inputs
from tensorwright._primitives import sizes
from tests.support.importing import (
    TINY,
    assert_close,
    feeds_for,
    interpreted,
    merged_decoder_feeds,
    on_bare_onnxruntime,
    unnamed_product_sizes,
)
from tests.support.models import run, wrapped

MERGED = TINY / "t5-merged.onnx"
PLAIN = [path for path in sorted(TINY.glob("*.onnx")) if path != MERGED]
each_export = pytest.mark.parametrize("path", PLAIN, ids=lambda path: path.stem)


@each_export
def test_nothing_is_opaque_and_every_product_has_its_sizes(path):
    graph = tw.load(path)._analysis.imported
    assert graph.opaque_ops() == []
    assert unnamed_product_sizes(graph) == []


@each_export
@pytest.mark.parametrize("may_assume", [False, True])
def test_the_interpreter_agrees_with_onnx_runtime(path, may_assume):
    feeds = feeds_for(path, pixels=(12, 20))
    got = interpreted(path, feeds, may_assume=may_assume)
    assert_close(got, on_bare_onnxruntime(path, feeds), 1e-4)


@each_export
def test_derived_sizes_are_the_real_ones(path):
    feeds, graph = feeds_for(path, 3, 5, 2, pixels=(9, 13)), tw.load(path)._analysis.imported
    bindings = graph.bind((name, array.shape) for name, array in feeds.items())
    for name, array in on_bare_onnxruntime(path, feeds).items():
        dims = graph.outputs[name]._spec.dims
        assert tuple(sizes.evaluate(dim, bindings) for dim in dims) == array.shape


@pytest.mark.slow
@pytest.mark.parametrize("path", [*PLAIN, MERGED], ids=lambda path: path.stem)
def test_example_inputs_run(path):
    model = tw.load(path)
    assert run(model, example_inputs(model)).keys() == model.signature.outputs.keys()


@pytest.mark.parametrize("cached", [False, True])
def test_a_merged_decoder_runs_with_and_without_a_cache(cached):
    feeds = merged_decoder_feeds(MERGED, cached)
    wanted = on_bare_onnxruntime(MERGED, feeds)
    assert_close(run(MERGED, feeds), wanted, 1e-4)
    assert_close(run(wrapped(MERGED), feeds), wanted, 1e-4)
    assert_close(interpreted(MERGED, feeds), wanted, 1e-4)


def test_the_count_of_patches_follows_the_picture():
    pixels = tw.placeholder(tw.Float32, ["n", 3, "height", "width"], "pixels")
    hidden = tw.load(TINY / "dinov2.onnx")((pixels,))["last_hidden_state"]
    counter = tw.Model.from_outputs({"shape": tw.shape(hidden)})
    assert run(counter, {"pixels": np.zeros((1, 3, 8, 12), "f4")})["shape"].tolist() == [1, 7, 24]
