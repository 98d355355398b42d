"""`Launcher`: one native call for each request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import RunError
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.geometry import Geometry, RowShapes, Surveyor, Unfit
from tensorwright._compiler.graph import nodes
from tensorwright._compiler.llvm.types import INT64
from tensorwright._compiler.runtime.buffers import BufferPool, address_of
from tensorwright._compiler.runtime.records import WORD, Request
from tensorwright._compiler.runtime.team import Team


class Launcher:
    """Runs a loaded binary. Any number of threads may call it at once."""

    def __init__(self, binary: Binary, team: Team) -> None:
        self.binary, self._team = binary, team
        self._surveyor = Surveyor(binary)
        self._pool = BufferPool()
        network = binary.network
        self._input_types = {name: x.dtype.numpy for name, x in network.graph.inputs.items()}
        self._output_types = {name: node.dtype for name, node in network.outputs.items()}

    def run(
        self,
        feeds: Mapping[str, NDArray[Any]],
        outputs: Sequence[str],
        threads: int,
        cancellation: Cancellation | None = None,
        rows: RowShapes | None = None,
    ) -> list[NDArray[Any]]:
        """Compute `outputs`. Raises `Unfit` for a call that the code does not cover.

        With `rows`, each row is computed at its own shapes, and the rest of a result holds zeros.
        """
        arrays = []
        for name, dtype in self._input_types.items():
            if (feed := feeds.get(name)) is None or feed.dtype != dtype:
                raise Unfit
            arrays.append(feed if feed.flags.c_contiguous else np.ascontiguousarray(feed))
        shapes, padding = tuple([array.shape for array in arrays]), self.binary.network.padding
        geometry = self._surveyor.geometry(shapes, rows, threads)
        may_skip = rows is None and padding and padding.outputs.issuperset(outputs)
        if (
            may_skip
            and padding
            and (rows := self._surveyor.rows_by_mask(shapes, feeds[padding.mask]))
        ):
            geometry = self._surveyor.geometry(shapes, rows, threads)
        steps = self.binary.steps(tuple(outputs))
        results = {name: self._new_result(name, geometry) for name in steps.outputs}

        # Sizes are rounded up so that calls of similar shapes reuse one block.
        words = 1 << (geometry.workspace_bytes // WORD - 1).bit_length()
        request = self._pool.empty((words,), INT64, None)[: len(geometry.header)]
        request[:], start = geometry.header, address_of(request)
        for offset in (Request.CHUNKS, Request.ARENAS, Request.SCRATCH):
            request[offset] += start
        records, first = steps.records, self.binary.tables.first_array
        request[Request.STEPS : Request.CHUNKS] = (
            address_of(records),
            len(records),
            records.strides[0],
        )
        request[Request.ROWS] = address_of(geometry.rows)
        request[first : first + len(self.binary.arrays)] = [
            *map(address_of, arrays),
            *[address_of(results[name]) if name in results else 0 for name in self._output_types],
        ]
        self._team.run(request, cancellation)
        if failed := request[Request.STOP]:
            raise RunError(_failure(self.binary.checks[failed - 1]))
        return [results[name] for name in outputs]

    def _new_result(self, name: str, geometry: Geometry) -> NDArray[Any]:
        result = self._pool.empty(geometry.output_shapes[name], self._output_types[name], None)
        if name in geometry.ragged_outputs:
            result.fill(0)
        return result

    def close(self) -> None:
        """Free the idle memory and the threads. Another program's calls start threads again."""
        self._pool.close()
        self._team.close()


def _failure(check: nodes.Node) -> str:
    if isinstance(check, nodes.Check):
        return f"{check.reason}."
    assert isinstance(check, nodes.Gather)
    axes = [at for at in range(-len(check.sources), 0) if check.sources[at] is None]
    size = " by ".join(str(check.operands[0].dim(axis)) for axis in axes)
    return f"{check.origin} was given an index that is out of range: its table has {size} entries."
