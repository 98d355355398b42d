"""Seeded graphs that index, reshape and reduce around products, against the interpreter.

Their steps are chosen to tempt the proofs: many mix rows, or read padding, in ways that look as if
they did not. The values are small whole numbers, so every right answer is exact.
"""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._compiler.geometry import Unfit
from tests.compiler.support import compiled, network_of
from tests.support.importing import interpreted

WIDTH = 6


class RandomNetwork:
    """Every step keeps the shape `[rows, tokens, WIDTH]`."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        with tw.Graph():
            ids = tw.placeholder(tw.Int64, ["rows", "tokens"], "ids")
            self.mask = tw.placeholder(tw.Int64, ["rows", "tokens"], "mask")
            self.rows, self.tokens = tw.shape(ids)[0], tw.shape(ids)[1]
            values = [self.dense(self.weights(9, WIDTH)[ids])]
            steps = [self.dense, self.product, self.joined, self.regrouped, self.reduced]
            steps += [self.indexed, self.indexed, self.taken, self.flattened, self.masked]
            for _ in range(self.pick(1, 2, 3)):
                changed = self.pick(*steps)(self.pick(*values[-2:]))
                values.append((changed + self.pick(*values)) % 7)
            self.model = tw.Model.from_outputs({"y": self.pooled(values[-1])})

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def call(self, *options):
        return self.pick(*options)()

    def weights(self, *shape):
        return tw.constant(self.random.integers(-2, 3, shape).astype("float32"))

    def dense(self, x):
        return x @ self.weights(WIDTH, WIDTH)

    def product(self, x):
        y = self.pick(x, x, x[0][None], x[::-1], self.masked(x))
        return self.call(
            lambda: (x @ tw.matrix_transpose(y)) @ y,
            lambda: x @ (tw.matrix_transpose(y) @ y),
            lambda: x * (x @ y[:, 0, :, None]),
        )

    def joined(self, x):
        axis = self.pick(0, 1, 2)
        head, tail = ((slice(None),) * axis + (part,) for part in (slice(1), slice(1, None)))
        return tw.concat(self.pick([x[head], x[tail]], [x[tail], x[head]]), axis=axis)

    def regrouped(self, x):
        rows, tokens = self.rows, self.tokens
        shape = self.pick([rows * tokens, WIDTH], [tokens, rows, WIDTH], [rows, WIDTH, tokens])
        y = tw.reshape(x, shape)
        y = self.call(lambda: y * 2, lambda: tw.cumulative_sum(y, axis=-1), lambda: y + y[0])
        return tw.reshape(y, [rows, tokens, WIDTH])

    def reduced(self, x):
        function, axis = self.pick(tw.sum, tw.max, tw.min), self.pick(0, 1, 1, 2, (1, 2))
        return self.call(
            lambda: function(self.pick(x, self.masked(x)), axis=axis, keepdims=True),
            lambda: tw.cumulative_sum(x, axis=self.pick(0, 1, 2)),
            lambda: tw.argmax(x, axis=self.pick(0, 1, 2), keepdims=True).cast(tw.Float32),
            lambda: self.pick(self.rows, self.tokens).cast(tw.Float32),
        )

    def index(self, x, axis):
        """Positions along an axis, as a matrix that broadcasts to `[rows, tokens]`."""
        size = (self.rows, self.tokens)[axis]
        row, token = tw.arange(self.rows)[:, None], tw.arange(self.tokens)[None]
        own, other = (row, token) if axis == 0 else (token, row)
        data = x[:, :, 0].cast(tw.Int64)
        return self.pick(own, own, own, own, other, other % size, own * 0, -1 - own, data % size)

    def indexed(self, x):
        return x[self.index(x, 0), self.index(x, 1)]

    def taken(self, x):
        axis = self.pick(0, 1)
        places = tw.broadcast_to(self.index(x, axis)[..., None], [self.rows, self.tokens, WIDTH])
        return tw.take_along_axis(x, places, axis=axis)

    def flattened(self, x):
        stride = self.pick(self.tokens, self.tokens, self.tokens - 1, 1)
        return tw.reshape(x, [-1, WIDTH])[self.index(x, 0) * stride + self.index(x, 1)]

    def masked(self, x):
        mask = self.pick(self.mask, self.mask, self.mask, 1 - self.mask, self.mask[:, ::-1])
        mask = self.pick(mask, mask, mask, mask[0], mask[:, 0, None])[..., None]
        return self.pick(x * mask.cast(tw.Float32), tw.where(mask == 1, x, self.pick(0.0, 1.0)))

    def pooled(self, x):
        return self.call(
            lambda: x,
            lambda: self.dense(x)[:, self.pick(0, 1, -1)],
            lambda: self.dense(x)[..., 2],
            lambda: tw.sum(self.masked(x), axis=1),
            lambda: tw.sum(self.masked(x), axis=1),
            lambda: tw.max(self.masked(x), axis=1),
        )

    def feeds(self, rows, tokens):
        lengths = self.random.integers(1, tokens + 1, (rows, 1))
        mask = (np.arange(tokens) < lengths).astype(np.int64)
        return {"ids": self.random.integers(-9, 9, (rows, tokens)), "mask": mask}


def check(seed):
    """Returns the optimised network. A call must fail just where the interpreter's does."""
    network = RandomNetwork(seed)
    run = compiled(network.model)
    for shape in [(4, 4), (3, 5), (5, 3), (20, 20)]:
        feeds = network.feeds(*shape)
        feeds = {name: feeds[name] for name in network.model.signature.inputs}
        try:
            wanted = interpreted(network.model, feeds)["y"]
        except (tw.Error, IndexError):
            with pytest.raises(tw.RunError):
                run(feeds)
            continue
        try:
            np.testing.assert_array_equal(run(feeds)["y"], wanted, f"seed {seed}, {shape}")
        except Unfit:
            assert shape[0] != shape[1], f"seed {seed}: a square call is refused"
    return network_of(network.model)


def test_random_networks_agree_with_the_interpreter():
    for seed in range(8):
        check(seed)


@pytest.mark.slow
def test_many_more_do_and_the_proofs_both_succeed_and_fail():
    networks = [check(seed) for seed in range(8, 150)]
    assert 30 < sum(x.batch is not None for x in networks) < 120
    assert 2 < sum(x.padding is not None for x in networks) < 60
