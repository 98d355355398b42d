"""GPT-2: a decoder with learned positions, and a norm before each block (Radford et al., 2019)."""

from collections.abc import Callable
from typing import TypeAlias

from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import TextNetwork, Tokens
from tensorwright._sources.architectures.stepping import KeyValueCache, Step
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64

Extend: TypeAlias = Callable[
    [int, Output[Float32], Output[Float32]], tuple[Output[Float32], Output[Float32]]
]
"""From a layer's number and the new tokens' keys and values, to all that they attend to."""


class GPT2(TextNetwork):
    prefix = "transformer"

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        config.refuse("add_cross_attention")
        config.one_of("is_causal", True)
        self.depth: int = config["n_layer"]
        self.heads: int = config["n_head"]
        self.head_width: int = config["n_embd"] // self.heads
        self.epsilon: float = config.get("layer_norm_epsilon", 1e-5)
        self.activation = layers.activation(config, "activation_function", "gelu_new")
        self.scale: float = self.head_width**-0.5 if config.get("scale_attn_weights", True) else 1.0
        self.scales_by_depth: bool = config.get("scale_attn_by_inverse_layer_idx", False)

    @property
    def longest(self) -> int:
        return int(self.config.get("n_positions", 1024))

    def hidden_states(self, tokens: Tokens) -> Output[Float32]:
        mask = layers.attention_mask(tokens.mask, causal=True)
        positions = layers.positions_of(tokens.ids)
        return self.decode(tokens.ids, positions, mask, lambda _, key, value: (key, value))

    def step(self, ids: Output[Int64]) -> Step:
        cache = KeyValueCache(self.depth, self.heads, self.head_width)
        last = self.decode(ids, cache.positions(ids), cache.mask(ids), cache.extended)[:, -1]
        return Step(self._decoded(last, self.weights / "lm_head", self.body / "wte"), cache)

    def decode(
        self, ids: Output[Int64], positions: Output[Int64], mask: Output[Float32], extend: Extend
    ) -> Output[Float32]:
        x = (self.body / "wte").embedding(ids) + (self.body / "wpe").embedding(positions)
        for index in range(self.depth):
            layer, width = self.body / "h" / index, layers.width_of(x)
            joined = _dense(layer / "attn.c_attn", (layer / "ln_1").layer_norm(x, self.epsilon))
            query, key, value = (
                layers.split_heads(joined[..., at * width : (at + 1) * width], self.heads)
                for at in range(3)
            )
            scale = self.scale / (index + 1) if self.scales_by_depth else self.scale
            attended = layers.attention(query, *extend(index, key, value), mask, scale)
            x = x + _dense(layer / "attn.c_proj", attended)
            inner = _dense(layer / "mlp.c_fc", (layer / "ln_2").layer_norm(x, self.epsilon))
            x = x + _dense(layer / "mlp.c_proj", self.activation(inner))
        return (self.body / "ln_f").layer_norm(x, self.epsilon)


def _dense(weights: Weights, x: Output[Float32]) -> Output[Float32]:
    """Its matrices are stored with a row for each input, where `torch.nn.Linear` has a column."""
    y = x @ weights.tensor("weight", layers.width_of(x), None)
    return y + weights.tensor("bias", layers.width_of(y))
