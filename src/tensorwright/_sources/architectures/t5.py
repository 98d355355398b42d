"""T5: an encoder and a decoder, with a learned score for each distance (Raffel et al., 2020)."""

import math

import numpy as np

import tensorwright as tw
from tensorwright._base.forks import cached_property
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import TextNetwork, Tokens
from tensorwright._sources.architectures.stepping import KeyValueCache, Step, encoder_keys, stacked
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64

_FEED_FORWARD = {
    "relu": "relu",
    "gelu": "gelu",
    "gated-gelu": "gelu_new",
    "gated-relu": "relu",
    "gated-silu": "silu",
}
"""The activation that each kind has, unless `dense_act_fn` names another."""


class T5(TextNetwork):
    extrapolates = True

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        self.heads: int = config["num_heads"]
        self.head_width: int = config["d_kv"]
        self.decoder_depth: int = config.get("num_decoder_layers", config["num_layers"])
        self.epsilon: float = config.get("layer_norm_epsilon", 1e-6)
        self.buckets: int = config.get("relative_attention_num_buckets", 32)
        self.farthest: int = config.get("relative_attention_max_distance", 128)
        kind = config.one_of("feed_forward_proj", *_FEED_FORWARD)
        self.is_gated = kind.startswith("gated-")
        self.activation = layers.activation(config, "dense_act_fn", _FEED_FORWARD[kind])

    @property
    def longest(self) -> int | None:
        positions: int | None = self.config.get("n_positions")
        return positions

    @cached_property
    def words(self) -> Weights:
        """Both halves have one table, which a checkpoint may keep under any of its names."""
        names = ("shared", "encoder.embed_tokens", "decoder.embed_tokens")
        return self.weights / next((x for x in names if f"{x}.weight" in self.weights), names[0])

    def hidden_states(self, tokens: Tokens) -> Output[Float32]:
        """The encoder's, which is all that an embedding model has."""
        return self.encoder_states(tokens.ids, layers.attention_mask(tokens.mask))

    def encoder_states(self, ids: Output[Int64], mask: Output[Float32] | None) -> Output[Float32]:
        encoder, x = self.weights / "encoder", self.words.embedding(ids)
        bias = self.position_bias(encoder, layers.distances(ids), is_causal=False)
        bias = bias if mask is None else bias + mask
        for index in range(self.config["num_layers"]):
            layer = encoder / "block" / index / "layer"
            block, normed = layer / "0.SelfAttention", self.norm(layer / 0, x)
            x = x + self.attend(block, normed, *self.keys_and_values(block, normed), bias)
            x = x + self.feed_forward(layer / 1, x)
        return (encoder / "final_layer_norm").rms_norm(x, self.epsilon)

    def encode(self, ids: Output[Int64]) -> Output[Float32]:
        states, blocks = self.encoder_states(ids, None), self.weights / "decoder.block"
        readers = (blocks / at / "layer.1.EncDecAttention" for at in range(self.decoder_depth))
        return stacked([x for block in readers for x in self.keys_and_values(block, states)])

    def step(self, ids: Output[Int64]) -> Step:
        sizes = self.decoder_depth, self.heads, self.head_width
        decoder, cache, cross = (
            self.weights / "decoder",
            KeyValueCache(*sizes),
            encoder_keys(*sizes),
        )
        bias = self.position_bias(decoder, cache.distances(ids), is_causal=True) + cache.mask(ids)
        x = self.words.embedding(ids)
        for index in range(self.decoder_depth):
            layer = decoder / "block" / index / "layer"
            block, normed = layer / "0.SelfAttention", self.norm(layer / 0, x)
            keys, values = cache.extended(index, *self.keys_and_values(block, normed))
            x = x + self.attend(block, normed, keys, values, bias)
            keys, values = cross[:, 2 * index], cross[:, 2 * index + 1]
            x = x + self.attend(layer / "1.EncDecAttention", self.norm(layer / 1, x), keys, values)
            x = x + self.feed_forward(layer / 2, x)
        last = (decoder / "final_layer_norm").rms_norm(x, self.epsilon)[:, -1]
        # The first T5 ties its head to the words and scales it. Later ones do neither.
        if self.config.get("scale_decoder_outputs", self.config.get("tie_word_embeddings", True)):
            last = last * layers.width_of(last) ** -0.5
        return Step(self._decoded(last, self.weights / "lm_head", self.words), cache)

    def norm(self, sublayer: Weights, x: Output[Float32]) -> Output[Float32]:
        return (sublayer / "layer_norm").rms_norm(x, self.epsilon)

    def by_head(self, dense: Weights, x: Output[Float32]) -> Output[Float32]:
        return layers.split_heads(dense.linear(x, self.heads * self.head_width), self.heads)

    def keys_and_values(
        self, block: Weights, x: Output[Float32]
    ) -> tuple[Output[Float32], Output[Float32]]:
        return self.by_head(block / "k", x), self.by_head(block / "v", x)

    def attend(
        self,
        block: Weights,
        x: Output[Float32],
        keys: Output[Float32],
        values: Output[Float32],
        bias: Output[Float32] | None = None,
    ) -> Output[Float32]:
        query = self.by_head(block / "q", x)
        return (block / "o").linear(layers.attention(query, keys, values, bias, scale=1.0))

    def feed_forward(self, sublayer: Weights, x: Output[Float32]) -> Output[Float32]:
        dense, x = sublayer / "DenseReluDense", self.norm(sublayer, x)
        if self.is_gated:
            inner = self.activation((dense / "wi_0").linear(x)) * (dense / "wi_1").linear(x)
        else:
            inner = self.activation((dense / "wi").linear(x))
        return (dense / "wo").linear(inner)

    def position_bias(
        self, half: Weights, distances: Output[Int64], *, is_causal: bool
    ) -> Output[Float32]:
        """[heads, queries, keys]. All the layers of a half use the first one's table."""
        count, farthest = self.buckets if is_causal else self.buckets // 2, self.farthest
        behind = [_bucket(distance, count, farthest) for distance in range(farthest + 1)]
        ahead = [0 if is_causal else count + bucket for bucket in behind[:0:-1]]
        table = half / "block.0.layer.0.SelfAttention.relative_attention_bias"
        by_distance = table.embedding(tw.constant([*ahead, *behind], Int64)).mT
        return tw.take(by_distance, tw.clip(distances, -farthest, farthest) + farthest, axis=1)


def _bucket(distance: int, count: int, farthest: int) -> int:
    """Half of the buckets hold one distance each, and the others grow in equal ratios."""
    exact = count // 2
    if distance < exact:
        return distance
    # In float32, as it was trained, since rounding decides where a distance on an edge falls.
    logs = np.array([math.log(np.float32(distance / exact)), math.log(farthest / exact)], "f4")
    return min(exact + int(logs[0] / logs[1] * (count - exact)), count - 1)
