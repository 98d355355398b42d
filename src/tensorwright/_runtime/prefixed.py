"""A session's model when it takes text or pictures: a prefix, and then a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import Error
from tensorwright._model import Model
from tensorwright._runtime.batching import Batcher, Streams, find_row_axis
from tensorwright._runtime.batching.raw import RawBatcher
from tensorwright._runtime.prefix import Prefix
from tensorwright._runtime.programs import SessionPrograms
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor.incoming import Array


class PrefixedModel:
    """Runs the whole of `model`, given its prefix and the programs of its network."""

    def __init__(self, model: Model, prefix: Prefix, network: SessionPrograms) -> None:
        self._model, self.prefix, self._network = model, prefix, network
        self._inputs = network.target.model.signature.inputs

    @cached_property
    def _for_calls(self) -> Batcher:
        return self.batcher(None, None)

    def forget_batchers(self) -> None:
        """Let later calls batch as a new tuning says."""
        vars(self).pop("_for_calls", None)

    def run(
        self, arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        """Run checked arrays. Many rows run as `map` would, if the model says that they may."""
        if self._model._task and len(next(iter(arrays.values()))) > 1:
            [result] = self._for_calls.run_requests([arrays], outputs, cancellation)
            if isinstance(result, Error):
                raise result
            return result
        return self._run_whole(arrays, outputs, cancellation)

    def network_inputs(self, arrays: Arrays, cancellation: Cancellation | None = None) -> Arrays:
        """What the network gets from a call."""
        passed_on = {name: array for name, array in arrays.items() if name in self._inputs}
        return passed_on | self.prefix.run(arrays, cancellation)

    def likely_shapes(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        """A guess at the shapes of `network_inputs`, made without running the prefix."""
        strings = [x for name, x in arrays.items() if name in self.prefix.model.signature.inputs]
        rows = max(x.size for x in strings)
        longest = sum(max(map(len, x.flat), default=0) for x in strings if x.dtype.hasobject)
        shapes = {name: (rows, *row) for name, row in self.prefix.likely_shapes(longest).items()}
        return shapes | {name: x.shape for name, x in arrays.items() if name in self._inputs}

    def count_tokens(self, arrays: Arrays, *, refuse_long: bool = False) -> int:
        """The tokens that the network reads in a call, padding aside.

        With `refuse_long`, a text that would be cut although nobody chose that is an `InputError`.
        """
        return self.prefix.count_tokens(arrays, refuse_long)

    def network_padding(self, pad: Mapping[str, object] | None) -> dict[str, object]:
        """The user's padding for the network's own inputs, and the tokenizers' for theirs."""
        own = self._model.signature.inputs.keys() - self._inputs.keys()
        return {
            **{name: x for name, x in (pad or {}).items() if name not in own},
            **self.prefix.padding(),
        }

    def batcher(self, pad: Mapping[str, object] | None, batchable: bool | None) -> Batcher:
        """A batcher of raw rows. Where a row is not one string, the prefix runs in each batch."""
        analysis = self._model._analysis
        signature = analysis.without_false_outputs()
        axis = find_row_axis(signature, batchable, analysis.outputs_following)
        plain = Batcher(signature, axis, Streams(self._run_whole), pad)
        prefix = self.prefix.model
        if axis.obstacle or axis.size or not axis.inputs.issuperset(signature.inputs):
            return plain
        if prefix._analysis.outputs_following(prefix.signature.inputs) != {
            *prefix.signature.outputs
        }:
            return plain
        network = self._network.batcher(self.network_padding(pad), True)
        return RawBatcher(signature, axis, self._run_whole, self.prefix, network)

    def _run_whole(
        self, arrays: Arrays, outputs: Sequence[str], cancellation: Cancellation | None
    ) -> list[Array]:
        feeds = self.network_inputs(arrays, cancellation)
        return self._network.run_single(feeds, outputs, cancellation)
