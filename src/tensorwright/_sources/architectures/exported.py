"""A network of any family, from an ONNX file that optimum exported."""

from collections.abc import Mapping
from typing import Any

import tensorwright as tw
from tensorwright._base.errors import ModelError, listing
from tensorwright._graph import Output
from tensorwright._model import Model
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import (
    ImageNetwork,
    InputT,
    Network,
    TextNetwork,
    Tokens,
)
from tensorwright._sources.architectures.roberta import positions_after_padding
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32

_COUNT_FROM_PADDING = {
    *("camembert", "data2vec-text", "esm", "ibert", "longformer", "luke", "mpnet", "roberta"),
    *("roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod"),
}
"""These give their first token the position after the padding's id, and so take fewer tokens."""


class _Exported(Network[InputT]):
    def __init__(self, config: Settings, weights: Weights, model: Model, file: str) -> None:
        super().__init__(config, weights)
        self._model, self._file = model, file

    def hidden_states(self, inputs: InputT) -> Output[Float32]:
        is_named_so = "token_embeddings" in self._model.signature.outputs
        return self._call(inputs, "token_embeddings" if is_named_so else "last_hidden_state")[0]

    def logits(self, inputs: InputT) -> Output[Float32]:
        return self._call(inputs, "logits")[0]

    def _offered(self, inputs: InputT) -> Mapping[str, Output[Any]]:
        """The values for the inputs that such a file may have."""
        raise NotImplementedError

    def _call(self, inputs: InputT, *wanted: str) -> list[Output[Float32]]:
        offered, given, file = self._offered(inputs), {}, self._file
        for name, field in self._model.signature.inputs.items():
            if name in offered:
                given[name] = offered[name].cast(field.dtype)
            elif not field.optional:
                raise ModelError(
                    f"{file} needs the input {field}, and only {listing(offered)} are known."
                )
            if isinstance(rows := (field.shape.dims or [None])[0], int) and name in offered:
                raise ModelError(
                    f"{file} fixes its batch at {rows}. Export it with that axis open."
                )
        outputs: Mapping[str, Output[Any]] = self._model(given)
        if missing := [name for name in wanted if name not in outputs]:
            raise ModelError(
                f"This task needs the output {missing[0]!r}, and {file} has {listing(outputs)}."
            )
        return [outputs[name].cast(Float32) for name in wanted]


class ExportedImage(_Exported[Output[Float32]], ImageNetwork):
    def embedding(self, pixels: Output[Float32]) -> Output[Float32] | None:
        return self.states(pixels)[:, 0] if self.config.get("model_type") == "dinov2" else None

    def _offered(self, inputs: Output[Float32]) -> Mapping[str, Output[Any]]:
        return {"pixel_values": inputs}


class ExportedText(_Exported[Tokens], TextNetwork):
    @property
    def longest(self) -> int | None:
        positions: int | None = super().longest or self.config.get("n_positions")
        if positions and self._padding_id is not None:
            return positions - self._padding_id - 1
        return positions if positions and positions > 0 else None

    def token_logits(self, tokens: Tokens) -> Output[Float32]:
        return self.logits(tokens)

    def span_logits(self, tokens: Tokens) -> Output[Float32]:
        return tw.stack(self._call(tokens, "start_logits", "end_logits"), axis=-1)

    def vocabulary_logits(self, tokens: Tokens) -> Output[Float32]:
        return self.logits(tokens)

    @property
    def _padding_id(self) -> int | None:
        counts_from_it = self.config.get("model_type") in _COUNT_FROM_PADDING
        return self.config.get("pad_token_id", 1) if counts_from_it else None

    def _offered(self, inputs: Tokens) -> Mapping[str, Output[Any]]:
        if "attention_mask" not in self._model.signature.inputs:
            raise ModelError(
                f"{self._file} takes no attention_mask, so padding would change its answers."
            )
        ids, zeros = inputs.ids, tw.zeros_like(inputs.ids)
        if self._padding_id is None:
            positions = zeros + layers.positions_of(ids)
        else:
            positions = positions_after_padding(ids, self._padding_id)
        return {
            "input_ids": ids,
            "attention_mask": inputs.mask,
            "token_type_ids": zeros if inputs.type_ids is None else inputs.type_ids,
            "position_ids": positions,
        }
