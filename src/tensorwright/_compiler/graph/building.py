"""Making nodes in their simplest form."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensorwright._base.errors import InputError
from tensorwright._base.mapping import release
from tensorwright._compiler.graph.nodes import (
    Concat,
    Constant,
    Map,
    Node,
    NotCompilable,
    Number,
    Reduce,
    Reshape,
    Shape,
    SizeValue,
    Source,
    View,
    dim_of,
    plus,
    resized,
    times,
    trimmed,
)
from tensorwright._compiler.llvm.types import BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, INT64, DType
from tensorwright._primitives import elementwise
from tensorwright._primitives.sizes import Size

_NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Cast": lambda x: x,
    "Where": np.where,
    **{x.name: x.compute for x in vars(elementwise).values() if type(x) is elementwise.Elementwise},
}


def number(value: ArrayLike, dtype: DType = FLOAT32) -> Number:
    return Number((), (), dtype, np.asarray(value).astype(dtype).item())


def size_value(size: Size) -> Node:
    return number(size, INT64) if isinstance(size, int) else SizeValue((), (), INT64, size)


class _ContentKey:
    """Stands for a recipe. Comparing nested recipes themselves could take exponential time."""


_CONTENT_KEYS: WeakValueDictionary[Hashable, _ContentKey] = WeakValueDictionary()


def content_key(*recipe: Hashable) -> Hashable:
    """The same key for the same recipe, in any graph. A node stands for its content."""
    parts = (
        (x.shape, x.dtype, x.key if isinstance(x, Constant) else repr(x.attributes))
        if isinstance(x, Node)
        else x
        for x in recipe
    )
    return _CONTENT_KEYS.setdefault(tuple(parts), _ContentKey())


def constant(
    shape: Sequence[Size], dtype: DType, read: Callable[[], NDArray[Any]], key: Hashable
) -> Node:
    fixed = fixed_shape(trimmed(shape))
    if not fixed:
        return number(read(), dtype)

    def read_as_dtype() -> NDArray[Any]:
        content = np.asarray(stored := read(), dtype).reshape(fixed)
        if stored.dtype != dtype:
            release(stored)
        return content

    return Constant((), fixed, dtype, read_as_dtype, key)


def array_constant(array: NDArray[Any]) -> Node:
    """A constant that is small enough to be compared by its bytes."""
    return constant(array.shape, array.dtype, lambda: array, content_key(array.tobytes()))


def fixed_shape(shape: Sequence[Size]) -> tuple[int, ...]:
    fixed = tuple(dim for dim in shape if isinstance(dim, int))
    if len(fixed) < len(shape):
        raise NotCompilable("it needs a fixed size where only a call knows one")
    return fixed


def array_of(node: Node) -> NDArray[Any]:
    """The content of a constant or a number."""
    assert isinstance(node, Constant | Number)
    return node.read() if isinstance(node, Constant) else np.asarray(node.value, node.dtype)


def evaluate(function: str, dtype: DType, operands: Sequence[Any]) -> NDArray[Any] | None:
    """An element-wise function on NumPy's values, if NumPy has it."""
    if function not in _NUMPY_FUNCTIONS:
        return None
    with np.errstate(all="ignore"), suppress(InputError):  # A check reports a division by zero.
        return np.asarray(_NUMPY_FUNCTIONS[function](*operands)).astype(dtype)
    return None


def broadcast_shape(*shapes: Shape) -> Shape:
    dims = []
    for axis in range(-max(map(len, shapes)), 0):
        if len(found := {dim_of(shape, axis) for shape in shapes} - {1}) > 1:
            raise NotCompilable("it broadcasts sizes that may differ")
        dims.append(found.pop() if found else 1)
    return tuple(dims)


def apply(function: str, *operands: Node, dtype: DType | None = None) -> Node:
    """An element-wise function. It is computed before its operands are broadcast, not after."""
    shape = broadcast_shape(*(x.shape for x in operands))
    cores = tuple(map(unbroadcast, operands))
    core_shape = shape if cores == operands else broadcast_shape(*(x.shape for x in cores))
    return broadcast(Map(cores, core_shape, dtype or operands[-1].dtype, function), shape)


def converted(x: Node, dtype: DType) -> Node:
    if x.dtype == dtype:
        return x
    if isinstance(x, Constant) and np.can_cast(x.dtype, dtype):
        return constant(x.shape, dtype, x.read, content_key(x))
    return apply("Cast", x, dtype=dtype)


def from_start(indices: Node, length: Size) -> Node:
    """Indices into an axis of this length, with the negative ones counted from its start."""
    is_backward = apply("Less", indices, number(0, INT64), dtype=BOOL)
    return apply("Where", is_backward, apply("Add", indices, size_value(length)), indices)


def joined(parts: Sequence[Node], axis: int) -> Node:
    shape = resized(parts[0].shape, axis, plus(*(x.dim(axis) for x in parts)))
    if len({trimmed(resized(x.shape, axis, 1)) for x in parts}) > 1:
        raise NotCompilable("its operands' sizes may not fit together")
    kept = tuple(x for x in parts if x.dim(axis) != 0) or (parts[0],)
    return Concat(kept, shape, kept[0].dtype, axis) if kept[1:] else kept[0]


def reduced(kind: Any, x: Node, axes: Sequence[int]) -> Node:
    """The last axis is reduced by itself, so that threads can share its lines."""
    axes = sorted(axis for axis in axes if x.dim(axis) != 1)
    if axes[1:] and axes[-1] == -1:
        adds_up = x.dtype in FLOATS and kind not in ("Max", "Min")
        lines = reduced(kind, converted(x, FLOAT64) if adds_up else x, [-1])
        return converted(reduced(kind, lines, axes[:-1]), x.dtype)
    shape = tuple(1 if axis in axes else x.dim(axis) for axis in x.axes)
    return Reduce((x,), shape, x.dtype, kind, tuple(axes)) if axes else x


def softmax(x: Node, axis: int, *, log: bool = False) -> Node:
    """A softmax, written out as arithmetic."""
    wide = converted(x, FLOAT32) if x.dtype in HALVES else x
    shifted = apply("Subtract", wide, reduced("Max", wide, [axis]))
    total = reduced("Sum", weights := apply("Exp", shifted), [axis])
    if log:
        return converted(apply("Subtract", shifted, apply("Log", total)), x.dtype)
    scale = apply("Divide", number(1, wide.dtype), total)
    return converted(apply("Multiply", weights, scale), x.dtype)


def view(x: Node, shape: Sequence[Size], sources: Sequence[Source]) -> Node:
    """A view of `x`. The last of the sources is for its last axis."""
    shape, plain = trimmed(shape), []
    for axis in x.axes:
        source = sources[axis]
        if x.dim(axis) == 1:
            source = Source(None)
        elif source.axis is None or dim_of(shape, source.axis) == 1:
            source = Source(None, source.start)
        plain.append(source)
    if isinstance(x, View):
        return view(x.operands[0], shape, [_composed(inner, plain) for inner in x.sources])
    if shape == x.shape and all(plain[a] == Source(a) for a in x.axes if x.dim(a) != 1):
        return x
    return View((x,), shape, x.dtype, tuple(plain))


def _composed(inner: Source, outers: Sequence[Source]) -> Source:
    if inner.axis is None:
        return inner
    outer = outers[inner.axis]
    start = plus(inner.start, times(outer.start, inner.step))
    return Source(outer.axis, start, inner.step * outer.step)


def broadcast(x: Node, shape: Sequence[Size]) -> Node:
    if x.shape == shape:
        return x
    if any(x.dim(axis) not in (1, dim_of(shape, axis)) for axis in x.axes):
        raise NotCompilable("it broadcasts sizes that may differ")
    return view(x, shape, [Source(axis) for axis in x.axes])


def unbroadcast(x: Node) -> Node:
    """`x` with size 1 on each axis along which it only repeats."""
    if not isinstance(x, View):
        return x
    varying = {source.axis for source in x.sources}
    shape = tuple(x.dim(axis) if axis in varying else 1 for axis in x.axes)
    return x if shape == x.shape else view(x.operands[0], shape, x.sources)


def permuted(x: Node, order: Sequence[int]) -> Node:
    """`x` with its last axes in this order."""
    order = [*range(-len(x.shape), -len(order)), *order]
    sources = [Source(order.index(axis) - len(order)) for axis in x.axes]
    return view(x, [x.dim(axis) for axis in order], sources)


def transposed(x: Node, axis: int = -2) -> Node:
    """`x` with its last axis and one other swapped."""
    return permuted(x, [{axis: -1, -1: axis}.get(at, at) for at in range(axis, 0)])


def moved(x: Node, axis: int, to: int) -> Node:
    """`x` with one axis in another place, and the others in their order."""
    order = [at for at in range(min(axis, to), 0) if at != axis]
    order.insert(len(order) + 1 + to, axis)
    return permuted(x, order)


def sliced(x: Node, axis: int, start: Size, length: Size) -> Node:
    if x.dim(axis) == 1 == length:
        return x
    sources = [Source(at, start if at == axis else 0) for at in x.axes]
    return view(x, resized(x.shape, axis, length), sources)


def reshaped(x: Node, shape: Sequence[Size]) -> Node:
    shape = trimmed(shape)
    if isinstance(x, Reshape):
        return reshaped(x.operands[0], shape)
    if isinstance(x, Constant) and all(isinstance(dim, int) for dim in shape):
        return x if shape == x.shape else constant(shape, x.dtype, x.read, x.key)
    old = [axis for axis in x.axes if x.dim(axis) != 1]
    new = [axis for axis in range(-len(shape), 0) if shape[axis] != 1]
    if [x.dim(axis) for axis in old] != [shape[axis] for axis in new]:
        return Reshape((x,), shape, x.dtype)
    moved = dict(zip(old, new, strict=True))
    return view(x, shape, [Source(moved.get(axis)) for axis in x.axes])


def split_operands(node: Node, function: str) -> list[tuple[Node, Node]]:
    """The operands in both orders, if `node` is this commutative function."""
    if not (isinstance(node, Map) and node.function == function):
        return []
    left, right = node.operands
    return [(left, right), (right, left)]
