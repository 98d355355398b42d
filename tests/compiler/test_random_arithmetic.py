"""Seeded graphs that mix arithmetic, indexing and reductions give NumPy's bits."""

import math

import numpy as np
import onnx_ir as ir
import pytest

from tests.support.fused import BOOL, FLOATS, INTEGERS, TYPES, Sketch, awkward, sample

SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 16, 17, 33, 67, 130]
MOST_ELEMENTS = 200_000


class RandomGraph(Sketch):
    def __init__(self, seed):
        super().__init__(opens_sizes=bool(seed % 2))
        self.random = np.random.default_rng(seed)
        shape = [self.pick(SIZES[self.pick([0, 1, 1, 1]) :]) for _ in range(self.pick(range(5)))]
        while math.prod(shape) > MOST_ELEMENTS:
            shape.pop()
        self.values = [self.fresh(self.pick(TYPES), shape)]
        steps = [self.combine] * 4 + [self.compare, self.choose, self.convert, self.transpose]
        steps += [self.cut, self.reshape, self.concat, self.split, self.gather, self.expand]
        steps += [self.reduce] * 2
        for _ in range(self.pick(range(3, 14))):
            x = self.pick(self.values[-3:])
            result = self.pick(steps)(x)
            if result is not None and result.array.size <= MOST_ELEMENTS:
                self.values.append(result)
        self.outputs = [self.values[-1], *(x for x in self.values[:-1] if self.chance(0.15))]

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, dtype, shape):
        array = sample(self.random, dtype, tuple(shape))
        if self.chance(0.25):
            return self.constant(array, dtype)
        return self.feed(awkward(self.random, array))

    def partner(self, x, dtype=None):
        """An earlier value or a new one, which broadcasts with `x`."""
        dtype, shape = dtype or x.array.dtype, x.array.shape
        fitting = [
            other
            for other in self.values
            if other.array.dtype == dtype
            and all(
                a == b or 1 in (a, b)
                for a, b in zip(shape[::-1], other.array.shape[::-1], strict=False)
            )
            and other.array.size * x.array.size < 50 * MOST_ELEMENTS
        ]
        if fitting and self.chance(0.6):
            return self.pick(fitting)
        sizes = [1 if self.chance(0.3) else size for size in shape]
        return self.fresh(dtype, sizes[self.pick([0, 0, 1, 9]) :])

    def axis(self, x):
        return self.pick([x.array.ndim - 1, self.pick(range(x.array.ndim))])

    def combine(self, x):
        options = [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Abs", np.abs)]
        if x.array.dtype == BOOL:
            options = [("And", np.logical_and), ("Xor", np.logical_xor), ("Not", np.logical_not)]
        elif x.array.dtype in FLOATS:
            options += [("Div", np.divide), ("Sqrt", np.sqrt), ("Floor", np.floor)]
        else:
            options += [("BitwiseXor", np.bitwise_xor), ("Max", np.maximum), ("Mod", np.mod)]
        name, function = self.pick(options)
        operands = [x, self.partner(x)][: function.nin]
        if name == "Mod":
            one = self.constant(1, x.array.dtype)
            operands[1] = self.op("BitwiseOr", [operands[1], one], operands[1].array | one.array)
        return self.op(name, operands, function(*(known.array for known in operands)))

    def compare(self, x):
        y = self.partner(x)
        if x.array.dtype == BOOL:
            return self.op("Equal", [x, y], x.array == y.array)
        return self.op("Less", [x, y], x.array < y.array)

    def choose(self, x):
        mask, y = self.partner(x, BOOL), self.fresh(x.array.dtype, ())
        return self.op("Where", [mask, x, y], np.where(mask.array, x.array, y.array))

    def convert(self, x):
        dtype = self.pick([BOOL, *FLOATS] if x.array.dtype in FLOATS else TYPES)
        return self.op("Cast", [x], x.array.astype(dtype), to=int(ir.DataType.from_numpy(dtype)))

    def transpose(self, x):
        order = [int(axis) for axis in self.random.permutation(x.array.ndim)]
        return self.op("Transpose", [x], x.array.transpose(order), perm=order) if order else None

    def cut(self, x):
        if not x.array.ndim:
            return None
        axis, step = self.axis(x), self.pick([1, 1, 2, 3, -1, -2, 5])
        size = x.array.shape[axis]
        start, end = [self.pick([0, 0, 1, size // 2]), self.pick([-1, size, size + 9])][
            :: np.sign(step)
        ]
        operands = [x, *(self.constant([number]) for number in (start, end, axis, step))]
        return self.op(
            "Slice", operands, x.array[(slice(None),) * axis + (slice(start, end, step),)]
        )

    def reshape(self, x):
        shape = list(x.array.shape)
        at = self.pick(range(len(shape) + 1))
        if self.chance(0.3):
            shape.insert(at, 1)
        elif self.chance(0.5):
            shape[at : at + 2] = [math.prod(shape[at : at + 2])]
        else:
            shape = shape[::-1]
        return self.op("Reshape", [x, self.constant(shape)], x.array.reshape(shape), allowzero=1)

    def concat(self, x):
        if not x.array.ndim:
            return None
        axis, shape = self.axis(x), list(x.array.shape)
        shape[axis] = self.pick([0, 1, 2, shape[axis]])
        alike = [
            y
            for y in self.values
            if (y.array.dtype, y.array.shape) == (x.array.dtype, x.array.shape)
        ]
        options = [*alike, self.fresh(x.array.dtype, shape)]
        parts = [x, *(self.pick(options) for _ in range(self.pick([1, 1, 2, 3])))]
        return self.op("Concat", parts, np.concatenate([p.array for p in parts], axis), axis=axis)

    def split(self, x):
        if not x.array.ndim:
            return None
        axis = self.axis(x)
        size = x.array.shape[axis]
        sizes = self.constant([size // 2, size - size // 2])
        first, second = self.op(
            "Split", [x, sizes], np.split(x.array, [size // 2], axis), axis=axis
        )
        self.values.append(second)
        return first

    def gather(self, x):
        if not x.array.size or not x.array.ndim:
            return None
        axis = self.axis(x)
        size = x.array.shape[axis]
        indices = self.constant(self.random.integers(-size, size, self.pick([(), (3,), (2, 2)])))
        taken = np.asarray(x.array.take(indices.array, axis), x.array.dtype)
        return self.op("Gather", [x, indices], taken, axis=axis)

    def expand(self, x):
        shape = [self.pick(SIZES[1:10]) if size == 1 else size for size in (1, *x.array.shape)]
        like = self.feed(np.broadcast_to(np.int8(0), shape))
        sizes = self.op("Shape", [like], np.array(shape))
        return self.op("Expand", [x, sizes], np.broadcast_to(x.array, shape))

    def reduce(self, x):
        if x.array.dtype not in INTEGERS or not x.array.ndim:
            return None
        axes, keep = tuple({self.axis(x) for _ in range(self.pick([1, 1, 2]))}), self.chance(0.7)
        name, function, start = self.pick(
            [("ReduceSum", np.add, 0), ("ReduceMax", np.maximum, np.iinfo(x.array.dtype).min)]
        )
        expected = function.reduce(x.array, axes, x.array.dtype, keepdims=keep, initial=start)
        reduced = self.op(name, [x, self.constant(axes)], expected, keepdims=int(keep))
        if keep and self.chance(0.5):
            return self.op("Sub", [x, reduced], x.array - expected)
        return reduced


def check(seeds):
    for seed in seeds:
        graph = RandomGraph(seed)
        try:
            graph.check(graph.outputs, threads=2)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.mark.usefixtures("every_processor")
def test_random_graphs_agree_with_numpy():
    check(range(24))


@pytest.mark.slow
def test_many_more_random_graphs_agree_with_numpy():
    check(range(24, 300))
