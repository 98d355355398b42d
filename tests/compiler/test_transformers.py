"""Random and exported transformers, against the interpreter in float64."""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._compiler.graph import nodes
from tests.compiler.support import RUNNABLE, arrays, assert_right, compiled, network_of
from tests.compiler.transformers import MASKS, Transformer
from tests.support.importing import TINY, assert_close, feeds_for, interpreted

EXPORTS = [x.stem for x in sorted(TINY.glob("*.onnx")) if x.stem not in ("resnet", "t5-merged")]


def check(seed, processor=None, **chosen):
    network = Transformer(seed, **chosen)
    run = compiled(network.model, processor)
    for lengths in ([1], [19, 2, 7], [141, 130]):
        assert_right(run, network.model, network.feeds(lengths, past=seed % 4))
    return network


@pytest.mark.parametrize("seed", range(8))
def test_random_transformers(seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("processor", RUNNABLE)
@pytest.mark.parametrize("seed", range(100, 124))
def test_many_random_transformers(seed, processor):
    check(seed, processor)


@pytest.mark.parametrize("processor", RUNNABLE)
def test_each_instruction_set(processor):
    check(7, processor, width=70, head=17, layers=1, mask="causal", pooling="none")


@pytest.mark.parametrize("mask", MASKS)
def test_each_mask_is_attention_and_keeps_fully_masked_rows(mask):
    network = Transformer(1, mask=mask, layers=1, head=8, group=2, cached=False, pooling="none")
    found = network_of(network.model)
    assert (found.census[nodes.Attention], found.census[nodes.MatMul]) == (1, 0)
    assert found.batch
    feeds = network.feeds([20, 0, 9])
    if "mask" in feeds:
        feeds["mask"][0, 3:8] = 0
    # In float32 a huge mask absorbs the scores, so that is the type to compare in.
    assert_close(compiled(network.model)(feeds), interpreted(network.model, feeds))


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_are_compiled_whole(name):
    path = TINY / f"{name}.onnx"
    with tw.Session(path) as session:
        assert [part.engine for part in session.backend] == ["fused"], session.explain()
        assert "attention x" in session.explain()
        for batch, tokens, past in ((1, 1, 5), (3, 9, 0)):
            feeds = feeds_for(path, batch, tokens, past)
            assert_right(lambda x: arrays(session.run(x)), path, feeds)


@pytest.mark.parametrize("precision", ["float32", "int16", "int8"])
def test_a_row_is_the_same_bits_alone_in_any_batch_and_on_any_threads(precision):
    chosen = {"mask": "additive", "cached": False, "pooling": "mean", "width": 64, "inner": 130}
    network, lengths = Transformer(3, head=17, **chosen), [150, 1, 40, 17, 131, 6, 90]
    feeds = network.feeds(lengths)
    rows = [{name: x[at, :n] for name, x in feeds.items()} for at, n in enumerate(lengths)]
    with tw.Session(network.model, threads=1, precision=precision) as one:
        alone = [
            one.run({name: x[None] for name, x in row.items()})["y"].numpy()[0] for row in rows
        ]
    with tw.Session(network.model, threads=5, precision=precision) as many:
        np.testing.assert_array_equal(many.run(feeds)["y"], alone)
        mapped = many.map(rows, pad={"ids": 0, "mask": 0})
        np.testing.assert_array_equal([result["y"] for result in mapped], alone)


@pytest.mark.parametrize("mask", ["additive", "causal -inf"])
def test_nan_reaches_what_it_reaches_in_the_model(mask):
    network = Transformer(5, mask=mask, cached=True, layers=1, pooling="none", head=8)
    feeds = network.feeds([4, 4, 4])
    feeds["key 0"][0, 0, 1, 0], feeds["value 0"][1, 0, 0, 0] = np.nan, np.inf
    wanted = interpreted(network.model, feeds)["y"]
    found = compiled(network.model)(feeds)["y"]
    assert 0 < np.isfinite(wanted).mean() < 1
    np.testing.assert_array_equal(np.isfinite(found), np.isfinite(wanted))
