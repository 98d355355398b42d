"""Llama: a decoder with RMS norms, rotary positions and gated layers (Touvron et al., 2023)."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import tensorwright as tw
from tensorwright._base.errors import ModelError
from tensorwright._base.forks import cached_property
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import FULL, SLIDING, TextNetwork, Tokens
from tensorwright._sources.architectures.rotary import Rotary, read_rotary
from tensorwright._sources.architectures.stepping import KeyValueCache, Step
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64

Attend: TypeAlias = Callable[
    [int, Output[Float32], Output[Float32], Output[Float32]], Output[Float32]
]
"""From a layer's number, and the new tokens' queries, keys and values, to what they attend to."""


class Llama(TextNetwork):
    prefix = "model"
    extrapolates = True

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        self.heads: int = config["num_attention_heads"]
        self.key_heads: int = config.get("num_key_value_heads", self.heads)
        self.head_width: int = config.get("head_dim", config["hidden_size"] // self.heads)
        self.epsilon: float = config.get("rms_norm_eps", 1e-6)
        self.activation = layers.activation(config, "hidden_act", "silu")
        self.input_bias = self.output_bias = bool(config.get("attention_bias"))
        self.mlp_bias = bool(config.get("mlp_bias"))
        self.scale: float = self.head_width**-0.5
        self.is_causal: bool = config.get("is_causal", True)
        self.layer_types = [FULL] * config["num_hidden_layers"]
        self.window: int | None = None
        """The farthest key that a query sees, in a sliding layer."""
        self.rotaries = self.read_rotaries()

    @cached_property
    def body(self) -> Weights:
        is_renamed = "transformer.norm.weight" in self.weights  # As a head for questions has it.
        return self.weights / "transformer" if is_renamed else super().body

    def read_rotaries(self) -> dict[str, Rotary]:
        rotary = read_rotary(self.config, self.head_width, self.config.get("rope_theta", 10_000))
        return {FULL: rotary, SLIDING: rotary}

    def hidden_states(self, tokens: Tokens) -> Output[Float32]:
        masks = {
            kind: layers.attention_mask(tokens.mask, causal=self.is_causal, window=window)
            for kind, window in ((FULL, None), (SLIDING, self.window))
        }

        def attend(
            index: int, query: Output[Float32], key: Output[Float32], value: Output[Float32]
        ) -> Output[Float32]:
            return layers.attention(query, key, value, masks[self.layer_types[index]], self.scale)

        return self.decode(tokens.ids, layers.positions_of(tokens.ids), attend)

    def step(self, ids: Output[Int64]) -> Step:
        cache = KeyValueCache(len(self.layer_types), self.key_heads, self.head_width)
        masks = {FULL: cache.mask(ids), SLIDING: cache.mask(ids, self.window)}
        if not self.is_causal:
            raise ModelError("Its tokens attend to later ones, so it cannot generate.")

        def attend(
            index: int, query: Output[Float32], key: Output[Float32], value: Output[Float32]
        ) -> Output[Float32]:
            keys, values = cache.extended(index, key, value)
            return layers.attention(query, keys, values, masks[self.layer_types[index]], self.scale)

        last = self.decode(ids, cache.positions(ids), attend)[:, -1]
        logits = self._decoded(last, self.weights / "lm_head", self.body / "embed_tokens")
        if cap := self.config.get("final_logit_softcapping"):
            logits = tw.tanh(logits / cap) * cap
        return Step(logits, cache)

    def decode(
        self, ids: Output[Int64], positions: Output[Int64], attend: Attend
    ) -> Output[Float32]:
        rotations = {kind: rotary.at(positions) for kind, rotary in self.rotaries.items()}
        x = self.embed(ids)
        for index, kind in enumerate(self.layer_types):
            layer, rotate = self.body / "layers" / index, rotations[kind]
            block = layer / "self_attn"
            query, key, value = self.project(block, self.norm(layer / "input_layernorm", x))
            attended = attend(index, rotate(query), rotate(key), value)
            x = self.finish_layer(
                layer, x, (block / "o_proj").linear(attended, bias=self.output_bias)
            )
        return self.norm(self.body / "norm", x)

    def embed(self, ids: Output[Int64]) -> Output[Float32]:
        return (self.body / "embed_tokens").embedding(ids)

    def project(self, block: Weights, x: Output[Float32]) -> list[Output[Float32]]:
        """The queries, keys and values, by head."""
        counts = {"q_proj": self.heads, "k_proj": self.key_heads, "v_proj": self.key_heads}
        return [
            layers.split_heads(
                (block / name).linear(x, heads * self.head_width, bias=self.input_bias), heads
            )
            for name, heads in counts.items()
        ]

    def finish_layer(
        self, layer: Weights, x: Output[Float32], attended: Output[Float32]
    ) -> Output[Float32]:
        x = x + attended
        return x + self.feed_forward(layer, self.norm(layer / "post_attention_layernorm", x))

    def feed_forward(self, layer: Weights, x: Output[Float32]) -> Output[Float32]:
        gate, up, down = (
            partial((layer / f"mlp.{name}_proj").linear, bias=self.mlp_bias)
            for name in ("gate", "up", "down")
        )
        return down(self.activation(gate(x)) * up(x))

    def norm(self, weights: Weights, x: Output[Float32]) -> Output[Float32]:
        return weights.rms_norm(x, self.epsilon)

    def logits(self, tokens: Tokens) -> Output[Float32]:
        """The head reads the last token that is not the padding token, even in the text itself."""
        counts = tokens.mask * (tokens.ids != self.config.get("pad_token_id", -1)).cast(Int64)
        last = tw.max(counts * layers.positions_of(tokens.ids), axis=1)
        return (self.weights / "score").linear(layers.state_at(self.states(tokens), last))

    def token_logits(self, tokens: Tokens) -> Output[Float32]:
        return (self.weights / "score").linear(self.states(tokens))
