"""DeBERTa-v2 and v3: a score sums what two tokens are, and where each lies from the other.

See He et al., 2020. The third version was only trained differently.
"""

import numpy as np

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.bert import Bert, type_ids
from tensorwright._sources.architectures.network import Tokens
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64


class Deberta(Bert):
    prefix = "deberta"
    usual_epsilon = 1e-7

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        stated = config.get("pos_att_type", [])
        kinds = (
            {x.strip() for x in stated.lower().split("|")} if isinstance(stated, str) else stated
        )
        self.terms = [kind for kind in ("c2p", "p2c") if kind in kinds]
        """Content to position, and position to content."""
        self.is_relative: bool = config.get("relative_attention", False)
        farthest = config.get("max_relative_positions", -1)
        self.farthest: int = farthest if farthest > 0 else self.longest
        self.buckets: int = config.get("position_buckets", -1)
        self.span = self.buckets if self.buckets > 0 else self.farthest

    @property
    def longest(self) -> int:
        return int(self.config.get("max_position_embeddings", 512))

    def hidden_states(self, tokens: Tokens) -> Output[Float32]:
        x = embedded = self.embed(self.body / "embeddings", tokens)
        mask = layers.attention_mask(tokens.mask)
        relative = (
            (self.relative_vectors(), self.relative_rows(tokens)) if self.is_relative else None
        )
        for index in range(self.depth):
            layer = self.body / "encoder.layer" / index
            x = self.feed_forward(layer, self.disentangle(layer / "attention", x, mask, relative))
            if index == 0 and self.config.get("conv_kernel_size", 0) > 0:
                x = x + self.convolve(embedded * tokens.mask.cast(Float32)[..., None])
                x = (self.body / "encoder.conv.LayerNorm").layer_norm(x, self.epsilon)
        return x

    def embed(self, tables: Weights, tokens: Tokens) -> Output[Float32]:
        x = (tables / "word_embeddings").embedding(tokens.ids)
        if self.config.get("position_biased_input", True):
            x = x + (tables / "position_embeddings").embedding(self.positions(tokens))
        if self.config.get("type_vocab_size", 0) > 0:
            x = x + (tables / "token_type_embeddings").embedding(type_ids(tokens))
        if layers.width_of(x) != self.config["hidden_size"]:
            x = (tables / "embed_proj").linear(x)
        return (tables / "LayerNorm").layer_norm(x, self.epsilon)

    def relative_vectors(self) -> Output[Float32]:
        """A vector for each bucket of distances, as [1, 2 * span, width]."""
        vectors = self.body.tensor("encoder.rel_embeddings.weight", 2 * self.span, None)[None]
        if "layer_norm" in self.config.get("norm_rel_ebd", "none").lower():
            return (self.body / "encoder.LayerNorm").layer_norm(vectors, self.epsilon)
        return vectors

    def relative_rows(self, tokens: Tokens) -> Output[Int64]:
        """Each pair of tokens' row among those vectors. Past `near`, buckets grow exponentially."""
        distance, near = np.arange(-self.longest, self.longest + 1), self.buckets // 2
        if self.buckets > 0:
            ratios = np.append(np.abs(distance).clip(near), self.farthest - 1).astype("f4") / near
            far = np.ceil(np.log(ratios[:-1]) / np.log(ratios[-1]) * (near - 1)) + near
            distance = np.where(np.abs(distance) <= near, distance, np.sign(distance) * far)
        rows = (distance + self.span).clip(0, 2 * self.span - 1).astype(np.int64)
        return tw.take(
            tw.constant(rows, Int64), layers.distances(tokens.ids) + self.longest, axis=0
        )

    def disentangle(
        self,
        block: Weights,
        x: Output[Float32],
        bias: Output[Float32],
        relative: tuple[Output[Float32], Output[Int64]] | None,
    ) -> Output[Float32]:
        def heads(name: str, vectors: Output[Float32]) -> Output[Float32]:
            return layers.split_heads((block / "self" / name).linear(vectors), self.heads)

        query, key, value = (heads(f"{name}_proj", x) for name in ("query", "key", "value"))
        scale = (layers.width_of(query) * (1 + len(self.terms))) ** -0.5
        own = "" if self.config.get("share_att_key") else "pos_"
        if relative and "c2p" in self.terms:
            scores = query @ (heads(f"{own}key_proj", relative[0]) * scale).mT
            bias = bias + tw.take_along_axis(scores, relative[1][None, None], axis=-1)
        if relative and "p2c" in self.terms:
            scores = key @ (heads(f"{own}query_proj", relative[0]) * scale).mT
            bias = bias + tw.take_along_axis(scores.mT, relative[1][None, None], axis=-2)
        x = x + (block / "output.dense").linear(layers.attention(query, key, value, bias, scale))
        return (block / "output.LayerNorm").layer_norm(x, self.epsilon)

    def convolve(self, x: Output[Float32]) -> Output[Float32]:
        """The largest models add a convolution over neighbouring tokens to their first layer."""
        layer, size = self.body / "encoder.conv.conv", self.config["conv_kernel_size"]
        kernel, bias = layer.tensor("weight", None, None, size), layer.tensor("bias", None)
        groups = self.config.get("conv_groups", 1)
        mixed = tw.nn.conv(x.mT, kernel, bias, padding=(size - 1) // 2, groups=groups).mT
        return layers.activation(self.config, "conv_act", "tanh")(mixed)

    def logits(self, tokens: Tokens) -> Output[Float32]:
        pooled = (self.weights / "pooler.dense").linear(self.states(tokens)[:, 0])
        activation = layers.activation(self.config, "pooler_hidden_act", "gelu")
        return (self.weights / "classifier").linear(activation(pooled))

    def vocabulary_logits(self, tokens: Tokens) -> Output[Float32]:
        self.config.one_of("legacy", True)
        return super().vocabulary_logits(tokens)
