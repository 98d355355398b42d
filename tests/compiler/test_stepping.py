"""A decoder's step, on caches that are written in place."""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._compiler.kernels.attention import AttentionKernel
from tensorwright._engines.fused.stepping import Cache, compile_step
from tensorwright._engines.protocol import Settings
from tensorwright._model.prepared import PreparedModel
from tests.support.importing import interpreted

LAYERS, HEADS, WIDTH, WORDS, LONGEST = 2, 2, 8, 40, 200
SOUND = np.random.default_rng(1).standard_normal((2, HEADS, 70, WIDTH), "float32")


def decoder(group, layers=LAYERS, slots=2 * LAYERS):
    random, features = np.random.default_rng(0), HEADS * group * WIDTH

    def weights(*shape):
        return tw.constant(random.standard_normal(shape, "float32") / shape[0] ** 0.5)

    def split(x, heads):
        y = tw.reshape(x @ weights(features, heads * WIDTH), [rows, tokens, heads, WIDTH])
        return tw.permute_dims(y, (0, 2, 1, 3))

    def attended(x, keys, values, mask):
        def repeated(y):
            wide = tw.broadcast_to(y[:, :, None], [rows, HEADS, group, tw.shape(y)[2], WIDTH])
            return tw.reshape(wide, [rows, HEADS * group, tw.shape(y)[2], WIDTH])

        scores = split(x, HEADS * group) @ tw.matrix_transpose(repeated(keys)) * 0.4
        mixed = tw.nn.softmax(scores + mask, axis=-1) @ repeated(values)
        return x + tw.reshape(tw.permute_dims(mixed, (0, 2, 1, 3)), [rows, tokens, features])

    with tw.Graph():
        ids = tw.placeholder(tw.Int64, ["rows", "tokens"], "ids")
        cache = tw.placeholder(tw.Float32, ["rows", slots, HEADS, "past", WIDTH], "cache")
        sound = tw.placeholder(tw.Float32, ["rows", 2, HEADS, "frames", WIDTH], "sound")
        rows, tokens, past = tw.shape(ids)[0], tw.shape(ids)[1], tw.shape(cache)[3]
        positions = past + tw.arange(tokens)
        mask = tw.where(tw.arange(past + tokens) <= positions[:, None], tw.constant(0.0), -np.inf)
        x = (weights(WORDS, features)[ids] + weights(LONGEST, features)[positions]) * 5
        for layer in range(layers):
            stored = (cache[:, 2 * layer + at] for at in (0, 1))
            x = attended(x, *(tw.concat([y, split(x, HEADS)], axis=-2) for y in stored), mask)
            x = attended(x, sound[:, 0], sound[:, 1], 0.0)
        return tw.Model.from_outputs({"logits": x[:, -1] @ weights(features, WORDS)})


def step_of(model, threads=2):
    settings = Settings(threads=threads)
    return compile_step(PreparedModel(model), settings, ["cache", "sound"], ["logits"])


def row(ids, cache=None):
    cache = cache or Cache(2 * LAYERS, HEADS, WIDTH)
    return {"ids": np.asarray(ids), "cache": cache, "sound": Cache.of(SOUND)}


@pytest.fixture(scope="module", params=[1, 3])
def model(request):
    return decoder(request.param)


@pytest.fixture(scope="module")
def step(model):
    return step_of(model)


def test_the_bits_do_not_depend_on_pieces_neighbours_or_a_shared_prefix(model, step):
    ids = np.random.default_rng(0).integers(0, WORDS, 150)
    [whole] = step.run([first := row(ids)])
    empty = np.zeros((1, 2 * LAYERS, HEADS, 0, WIDTH), "float32")
    wanted = interpreted(model, {"ids": ids[None], "cache": empty, "sound": SOUND[None]})
    np.testing.assert_allclose(whole, wanted["logits"], atol=1e-4)

    cache, other = row([])["cache"], row([])["cache"]
    for piece in np.split(ids, [1, 2, 63, 64, 65, 149]):
        [logits] = step.run([row(ids[:7], other), row(piece, cache), row(ids[:1])])
    np.testing.assert_array_equal(logits[1], whole[0])
    np.testing.assert_array_equal(cache.filled, first["cache"].filled)
    np.testing.assert_array_equal(step.run([row(ids[99:], cache.copy(99))])[0], whole)


def test_a_step_that_fails_leaves_the_caches_as_they_were(step):
    step.run([good := row([1, 2, 3])])
    before = good["cache"].filled.copy()
    for bad, message in [
        (row([WORDS]), "out of range"),
        (row([0] * (LONGEST + 1)), "out of range"),
        (row([0], Cache(1, HEADS, WIDTH)), "does not cover"),
        (good, "same cache"),
    ]:
        with pytest.raises(tw.RunError, match=message):
            step.run([good, bad])
    np.testing.assert_array_equal(good["cache"].filled, before)


def test_layers_share_their_code_though_each_has_its_own_slot(monkeypatch):
    emitted, emit = [], AttentionKernel.emit
    monkeypatch.setattr(AttentionKernel, "emit", lambda *x: emitted.append(emit(*x)))
    step_of(decoder(1, layers=6, slots=12))
    # The first layer, the last and all those between, each for the cache and for the sound.
    assert 0 < len(emitted) <= 6


def test_a_model_that_leaves_a_slot_unwritten_is_refused():
    with pytest.raises(tw.ModelError, match="each slot of 'cache'"):
        step_of(decoder(1, layers=1))
