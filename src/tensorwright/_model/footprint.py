"""How much memory a call needs, estimated from its inputs' shapes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorwright._base.forks import cached_property
from tensorwright._primitives import sizes

if TYPE_CHECKING:
    from tensorwright._convert.importing import ImportedGraph
    from tensorwright._graph import Output
    from tensorwright._primitives.spec import Dims

_STRING_BYTES = 128
_MOST_REMEMBERED = 4096


class Need(NamedTuple):
    """Bytes. A size that depends on the data counts as 1, so this may be too low."""

    peak: int
    """The most that the call's values hold at one time, if each is freed after its last use."""
    outputs: Mapping[str, int]


class Footprint:
    """The values of a graph, by when they are alive. Most share one of a few symbolic shapes."""

    def __init__(self, graph: ImportedGraph) -> None:
        from tensorwright._graph.op import needed_ops

        self._inputs = graph.input_sizes
        self._outputs = {name: (x._spec.dims, _item_bytes(x)) for name, x in graph.outputs.items()}
        outputs = list(graph.outputs.values())
        ops = needed_ops(outputs, lambda x: x._spec.value is not None or x._op._is_constant)
        last_use = {id(x): step for step, op in enumerate(ops) for x in op._inputs}
        last_use |= {id(x): len(ops) for x in outputs}
        columns: dict[Dims, int] = {}
        lives = [
            (
                step,
                last_use.get(id(x), step),
                columns.setdefault(x._spec.dims or (), len(columns)),
                x,
            )
            for step, op in enumerate(ops)
            for x in op._outputs
        ]
        changes = np.zeros((len(ops) + 2, len(columns)))
        for first, last, column, value in lives:
            changes[first, column] += _item_bytes(value)
            changes[last + 1, column] -= _item_bytes(value)
        self._shapes, self._alive = list(columns), changes.cumsum(axis=0)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_need"}

    @cached_property
    def _need(self) -> Callable[..., Need]:
        return functools.lru_cache(_MOST_REMEMBERED)(self._estimate)

    @cached_property
    def knows_outputs(self) -> bool:
        """Whether the inputs' shapes decide those of all outputs."""
        given = sizes.symbols(*(d for dims in self._inputs.dims.values() for d in dims or ()))
        shapes = [dims for dims, _ in self._outputs.values()]
        return all(s is not None and None not in s and sizes.symbols(*s) <= given for s in shapes)

    def of(self, shapes: Mapping[str, tuple[int, ...]]) -> Need:
        """What a call with inputs of these shapes needs."""
        return self._need(tuple(shapes.items()))

    def _estimate(self, shapes: Iterable[tuple[str, tuple[int, ...]]]) -> Need:
        bindings = self._inputs.largest_equals(self._inputs.bind(shapes) or {})

        def elements(dims: Dims | None) -> int:
            return math.prod(_evaluated(dim, bindings) for dim in dims or ())

        counts = np.array([float(elements(dims)) for dims in self._shapes])
        outputs = {name: elements(dims) * size for name, (dims, size) in self._outputs.items()}
        return Need(int((self._alive * counts).sum(axis=1).max()), outputs)


def _evaluated(dim: sizes.Dim, bindings: Mapping[str, int]) -> int:
    try:
        return 1 if dim is None else max(sizes.evaluate(dim, bindings), 0)
    except (KeyError, ZeroDivisionError):
        return 1


def _item_bytes(value: Output[Any]) -> int:
    return value._spec.dtype.byte_size or _STRING_BYTES
