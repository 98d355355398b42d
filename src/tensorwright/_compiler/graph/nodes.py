"""The kinds of node.

Axes are counted from the end, as negative numbers, and a shape leaves out its leading ones. So
`[1, tokens, 8]` and `[tokens, 8]` are the same shape, and every axis beyond the rank has size 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tensorwright._compiler.llvm.types import DType
from tensorwright._onnx.windows import Window
from tensorwright._primitives import sizes
from tensorwright._primitives.sizes import Dim, Size

Shape: TypeAlias = tuple[Size, ...]
Zeroes: TypeAlias = Literal["nothing", "masked queries", "every NaN"]
SHORT_AXIS = 4
"""A last axis up to this length, such as colour channels or a complex pair, is unrolled."""


class NotCompilable(Exception):
    """The compiler cannot take a graph. The message says why."""


class Undecided(NotCompilable):
    """It cannot yet: a call's ranks, or its values for shapes and axes, must be known first."""


def known(size: Dim) -> Size:
    if size is None:
        raise NotCompilable("one of its sizes cannot be worked out")
    return size


def times(*factors: Size) -> Size:
    return known(sizes.multiply(*factors))


def plus(*terms: Size) -> Size:
    return known(sizes.add(*terms))


def trimmed(shape: Sequence[Size]) -> Shape:
    """The shape without its leading ones."""
    first = next((axis for axis, dim in enumerate(shape) if dim != 1), len(shape))
    return tuple(shape[first:])


def dim_of(shape: Sequence[Size], axis: int) -> Size:
    return shape[axis] if -axis <= len(shape) else 1


def resized(shape: Shape, axis: int, size: Size) -> Shape:
    """The shape with another size on one axis."""
    rank = max(len(shape), -axis)
    return tuple(size if at == axis else dim_of(shape, at) for at in range(-rank, 0))


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A tensor. Nodes are immutable, and are compared by identity."""

    operands: tuple[Node, ...]
    shape: Shape
    dtype: DType

    def __post_init__(self) -> None:
        if self.shape[:1] == (1,):
            object.__setattr__(self, "shape", trimmed(self.shape))

    def __repr__(self) -> str:
        return f"{type(self).__name__}{list(self.attributes) or ''} {self.dtype}{list(self.shape)}"

    def dim(self, axis: int) -> Size:
        return dim_of(self.shape, axis)

    @property
    def width(self) -> int:
        """The size of the last axis, where it must be fixed."""
        if not isinstance(size := self.dim(-1), int):
            raise NotCompilable("it needs a fixed size where only a call knows one")
        return size

    @property
    def axes(self) -> range:
        return range(-len(self.shape), 0)

    @property
    def attributes(self) -> tuple[Any, ...]:
        """The fields that the node's kind adds."""
        return tuple(vars(self).values())[3:]


@dataclass(frozen=True, eq=False, repr=False)
class Input(Node):
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Node):
    """Weights, or something computed from them alone. Reading them may take a while."""

    read: Callable[[], NDArray[Any]]
    key: Hashable
    """From `building.content_key`. Equal keys mean equal content."""

    @property
    def attributes(self) -> tuple[Any, ...]:
        return (self.key,)


@dataclass(frozen=True, eq=False, repr=False)
class Number(Node):
    value: float


@dataclass(frozen=True, eq=False, repr=False)
class SizeValue(Node):
    """A size that only a call knows, as a scalar."""

    size: Size


@dataclass(frozen=True, eq=False, repr=False)
class Iota(Node):
    """The vector 0, 1, 2 and so on."""


@dataclass(frozen=True, eq=False, repr=False)
class Map(Node):
    """An element-wise function, named as its primitive is, of operands that broadcast."""

    function: str


@dataclass(frozen=True, eq=False, repr=False)
class Check(Node):
    """The call fails if any element of the operand is true. No other node can fail.

    It is a root of the graph, like an output, so no pass drops it as unused.
    """


class Source(NamedTuple):
    """A view reads position `start + step * i` of an axis, where `i` runs along its own `axis`."""

    axis: int | None
    start: Size = 0
    step: int = 1


@dataclass(frozen=True, eq=False, repr=False)
class View(Node):
    """Elements of the operand, which need no copy. An axis that no source names is a broadcast."""

    sources: tuple[Source, ...]
    """One for each axis of the operand."""

    @property
    def picked_axes(self) -> list[int]:
        """The operand's axes of which it reads a single position."""
        [x] = self.operands
        return [axis for axis in x.axes if self.sources[axis].axis is None and x.dim(axis) != 1]


def base_of(node: Node) -> Node:
    """The node that a view reads, or any other node itself."""
    return node.operands[0] if isinstance(node, View) else node


@dataclass(frozen=True, eq=False, repr=False)
class Reshape(Node):
    """The same elements, with axes split or merged."""


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Node):
    """Elements of the first operand, at the indices that the others hold."""

    sources: tuple[int | None, ...]
    """For each axis of the table, the result's axis that runs along it. `None` takes an index."""

    @property
    def indices(self) -> list[tuple[int, Node]]:
        """Each axis of the table that takes an index, with that index."""
        axes = [at for at in range(-len(self.sources), 0) if self.sources[at] is None]
        return list(zip(axes, self.operands[1:], strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class Concat(Node):
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Node):
    """Along the last axis, or along some others. The reduced axes remain, with size 1."""

    kind: Literal["Sum", "Prod", "Mean", "Max", "Min"]
    reduced: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class CumulativeSum(Node):
    """Running sums along the last axis."""


@dataclass(frozen=True, eq=False, repr=False)
class Softmax(Node):
    """Along the last axis. One that is no part of attention is written out before lowering."""


@dataclass(frozen=True, eq=False, repr=False)
class Norm(Node):
    """The last axis scaled to a mean square of 1: a layer norm if centred, else an RMS norm."""

    is_centred: bool
    epsilon: float


@dataclass(frozen=True, eq=False, repr=False)
class MatMul(Node):
    """The product of stacks of matrices.

    Two more operands may follow: the first and the last column of each line that anything reads.
    """


@dataclass(frozen=True, eq=False, repr=False)
class Dense(Node):
    """`x @ weights + bias`, where the weights and the bias are constants."""


@dataclass(frozen=True, eq=False, repr=False)
class Sliding(Node):
    """Computed from windows of the first operand. The last axis has a fixed number of channels."""

    windows: tuple[Window, ...]
    """For the axes just before the last."""

    @property
    def window_axes(self) -> range:
        return range(-1 - len(self.windows), -1)

    @property
    def taps(self) -> int:
        return math.prod(window.taps for window in self.windows)

    @property
    def channels(self) -> int:
        return self.width


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Sliding):
    kind: Literal["Sum", "Max"]


@dataclass(frozen=True, eq=False, repr=False)
class Convolution(Sliding):
    """Its other operands are constants: weights `[outputs, inputs, *taps]`, and a bias.

    Two more follow if the weights are a file's int8: the zero points that are taken from them, and
    the value of padding, which a call may compute. Pixels of uint8 then give sums of int32.
    """

    groups: int

    @property
    def has_byte_weights(self) -> bool:
        return len(self.operands) > 3

    @property
    def has_zero_points(self) -> bool:
        return self.has_byte_weights and getattr(self.operands[3], "value", None) != 0

    @property
    def inputs(self) -> int:
        """How many channels each group reads."""
        return self.operands[0].width // self.groups

    @property
    def has_few_inputs(self) -> bool:
        """Whether to take the taps of one line together, as if they were more channels."""
        return self.inputs < 16 and self.groups == 1 == self.windows[-1].dilation


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Node):
    """Each query's product with each key. Both operands have their features on the last axis."""

    group: int
    """How many consecutive query heads share one head of keys."""


@dataclass(frozen=True, eq=False, repr=False)
class Attention(Node):
    """`softmax(logits) @ values`, where the logits are an element-wise function of `Scores`.

    Three more operands may follow: each query's first and last visible key, and whether the keys
    outside those may be skipped.
    """

    group: int
    zeroes: Zeroes
    """Which of the softmax's NaNs count as 0."""
