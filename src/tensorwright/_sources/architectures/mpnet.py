"""MPNet: RoBERTa, with a learned score for each distance between tokens (Song et al., 2020)."""

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import Tokens
from tensorwright._sources.architectures.roberta import Roberta
from tensorwright._sources.architectures.weights import Weights
from tensorwright.dtypes import Float32, Int64

_FARTHEST = 128
"""Tokens that are farther apart all get one score."""


class MPNet(Roberta):
    prefix = "mpnet"
    projections = ("attn.q", "attn.k", "attn.v", "attn.o")
    attention_norm = "LayerNorm"
    padding_id = 1

    def embed(self, tables: Weights, tokens: Tokens) -> Output[Float32]:
        x = (tables / "word_embeddings").embedding(tokens.ids)
        x = x + (tables / "position_embeddings").embedding(self.positions(tokens))
        return (tables / "LayerNorm").layer_norm(x, self.epsilon)

    def attention_bias(self, tokens: Tokens) -> Output[Float32]:
        buckets = tw.constant([_bucket(d) for d in range(-_FARTHEST, _FARTHEST + 1)], Int64)
        by_distance = (self.body / "encoder.relative_attention_bias").embedding(buckets).mT
        distances = tw.clip(layers.distances(tokens.ids), -_FARTHEST, _FARTHEST)
        return tw.take(by_distance, distances + _FARTHEST, axis=1) + super().attention_bias(tokens)


def _bucket(distance: int) -> int:
    """16 buckets in each direction: one for each distance under 8, then two for each doubling."""
    size = abs(distance)
    bucket = size if size < 8 else min(7 + (size * size // 64).bit_length(), 15)
    return bucket + (16 if distance < 0 else 0)
