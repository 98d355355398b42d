"""DistilBERT: BERT without token types or a pooler, under other names (Sanh et al., 2019)."""

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import TextNetwork, Tokens
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32

_EPSILON = 1e-12


class DistilBert(TextNetwork):
    prefix = "distilbert"

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        self.depth: int = config.get("n_layers", 6)
        self.heads: int = config.get("n_heads", 12)
        self.activation = layers.activation(config, "activation", "gelu")

    def hidden_states(self, tokens: Tokens) -> Output[Float32]:
        tables, mask = self.body / "embeddings", layers.attention_mask(tokens.mask)
        x = (tables / "word_embeddings").embedding(tokens.ids)
        x = x + (tables / "position_embeddings").embedding(layers.positions_of(tokens.ids)[None])
        x = (tables / "LayerNorm").layer_norm(x, _EPSILON)
        for index in range(self.depth):
            x = self.layer(self.body / "transformer.layer" / index, x, mask)
        return x

    def layer(self, layer: Weights, x: Output[Float32], mask: Output[Float32]) -> Output[Float32]:
        query, key, value = (
            layers.split_heads((layer / "attention" / name).linear(x), self.heads)
            for name in ("q_lin", "k_lin", "v_lin")
        )
        x = x + (layer / "attention.out_lin").linear(layers.attention(query, key, value, mask))
        x = (layer / "sa_layer_norm").layer_norm(x, _EPSILON)
        x = x + (layer / "ffn.lin2").linear(self.activation((layer / "ffn.lin1").linear(x)))
        return (layer / "output_layer_norm").layer_norm(x, _EPSILON)

    def logits(self, tokens: Tokens) -> Output[Float32]:
        pooled = tw.nn.relu((self.weights / "pre_classifier").linear(self.states(tokens)[:, 0]))
        return (self.weights / "classifier").linear(pooled)

    def vocabulary_logits(self, tokens: Tokens) -> Output[Float32]:
        decoder, words = self.weights / "vocab_projector", self.body / "embeddings.word_embeddings"
        x = self.activation((self.weights / "vocab_transform").linear(self.states(tokens)))
        x = (self.weights / "vocab_layer_norm").layer_norm(x, _EPSILON)
        return self._decoded(x, decoder, words) + decoder.tensor("bias", None)
