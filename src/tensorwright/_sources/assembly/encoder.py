"""BERT and its near relatives, in the library's own ops.

They differ only in their names, in how they count positions, and in the layer before the logits.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from tensorwright._ops import nn
from tensorwright._ops.creation import arange, constant, shape
from tensorwright._ops.manipulation import concat, matrix_transpose, permute_dims, reshape
from tensorwright._ops.selection import take
from tensorwright._ops.statistics import cumulative_sum
from tensorwright._ops.unary import tanh
from tensorwright._sources.assembly.checkpoint import Checkpoint
from tensorwright._sources.assembly.workbench import Value
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "gelu": nn.gelu,
    "gelu_new": partial(nn.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(nn.gelu, approximate="tanh"),
    "relu": nn.relu,
    "silu": lambda x: x * nn.sigmoid(x),
}


class _Family(NamedTuple):
    """What a family calls its settings and its layers."""

    prefix: str
    """The start of the encoder's names, in a checkpoint that also has a head."""
    head: tuple[str, Callable[[Value], Value], str]
    """A classifier's hidden layer, its activation, and its last layer."""
    settings: str = "num_hidden_layers num_attention_heads hidden_act"
    layer: str = "encoder.layer"
    parts: str = """attention.self.query attention.self.key attention.self.value
        attention.output.dense attention.output.LayerNorm
        intermediate.dense output.dense output.LayerNorm"""


_ROBERTA = _Family("roberta.", ("classifier.dense", tanh, "classifier.out_proj"))
FAMILIES = {
    "bert": _Family("bert.", ("bert.pooler.dense", tanh, "classifier")),
    "distilbert": _Family(
        "distilbert.",
        ("pre_classifier", nn.relu, "classifier"),
        "n_layers n_heads activation",
        "transformer.layer",
        """attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm
        ffn.lin1 ffn.lin2 output_layer_norm""",
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
}


class Encoder:
    """The network that `config.json` describes, on a checkpoint's weights."""

    def __init__(self, config: Settings, weights: Checkpoint) -> None:
        config.one_of("position_embedding_type", "absolute")
        for unimplemented in ("is_decoder", "add_cross_attention", "pruned_heads", "auto_map"):
            if config.get(unimplemented):
                raise config.refusal(unimplemented)
        self._config, self._weights = config, weights
        self._family = family = FAMILIES[config["model_type"]]
        has_head = f"{family.prefix}embeddings.word_embeddings.weight" in weights
        self._prefix = family.prefix if has_head else ""
        layers, heads, activation = family.settings.split()
        self._layers, self._heads = config[layers], config[heads]
        self._activation = _ACTIVATIONS[config.one_of(activation, *_ACTIVATIONS)]
        self._epsilon = config.get("layer_norm_eps", 1e-12)

    def hidden_states(self, tokens: Mapping[str, Value]) -> Value:
        """A vector for each token, as [n, tokens, width]."""
        x = self._embeddings(tokens)
        is_padding = 1 - tokens["attention_mask"].cast(Float32)
        hiding = is_padding[:, None, None, :] * float(Float32.min)
        for index in range(self._layers):
            x = self._layer(f"{self._prefix}{self._family.layer}.{index}", x, hiding)
        return x

    def logits(self, hidden_states: Value) -> Value:
        """A classifier's scores, which it reads from the first token."""
        hidden, activation, last = self._family.head
        return self._weights.dense(
            last, activation(self._weights.dense(hidden, hidden_states[:, 0]))
        )

    def _embeddings(self, tokens: Mapping[str, Value]) -> Value:
        def looked_up(table: str, indices: Value) -> Value:
            name = f"{self._prefix}embeddings.{table}_embeddings.weight"
            return take(self._weights.weight(name, None, None), indices, axis=0)

        ids = tokens["input_ids"]
        x, positions = looked_up("word", ids), arange(shape(ids)[1])[None]
        if self._family is _ROBERTA:  # It counts real tokens only, from just past the padding's id.
            padding = self._config.get("pad_token_id", 1)
            is_real = (ids != padding).cast(Int64)
            positions = cumulative_sum(is_real, axis=1) * is_real + padding
        if self._config["model_type"] != "distilbert":
            x = x + looked_up("token_type", tokens.get("token_type_ids", 0))
        x = x + looked_up("position", positions)
        return self._weights.normalized(f"{self._prefix}embeddings.LayerNorm", x, self._epsilon)

    def _layer(self, name: str, x: Value, hiding: Value) -> Value:
        dense, width = self._weights.dense, x.shape[-1]
        normalized = partial(self._weights.normalized, epsilon=self._epsilon)
        *projections, mix, first_norm, up, down, second_norm = (
            f"{name}.{part}" for part in self._family.parts.split()
        )
        head, rows_and_tokens = width // self._heads, shape(x)[:2]
        by_head = concat([rows_and_tokens, constant([self._heads, head])])
        query, key, value = (
            permute_dims(reshape(dense(part, x, width), by_head), (0, 2, 1, 3))
            for part in projections
        )
        attended = nn.softmax(query @ matrix_transpose(key) * head**-0.5 + hiding) @ value
        joined = reshape(permute_dims(attended, (0, 2, 1, 3)), shape(x))
        x = normalized(first_norm, x + dense(mix, joined, width))
        return normalized(second_norm, x + dense(down, self._activation(dense(up, x)), width))
