"""BERT: learned positions, and a norm after each residual sum (Devlin et al., 2018)."""

from typing import ClassVar

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import TextNetwork, Tokens
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64


class Bert(TextNetwork):
    prefix = "bert"
    projections: ClassVar = ("self.query", "self.key", "self.value", "output.dense")
    attention_norm: ClassVar = "output.LayerNorm"
    usual_epsilon: ClassVar = 1e-12

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        config.one_of("position_embedding_type", "absolute")
        config.refuse("is_decoder", "add_cross_attention")
        self.depth: int = config.get("num_hidden_layers", 12)
        self.heads: int = config.get("num_attention_heads", 12)
        self.epsilon: float = config.get("layer_norm_eps", self.usual_epsilon)
        self.activation = layers.activation(config, "hidden_act", "gelu")

    def hidden_states(self, tokens: Tokens) -> Output[Float32]:
        x, bias = self.embed(self.body / "embeddings", tokens), self.attention_bias(tokens)
        for index in range(self.depth):
            layer = self.body / "encoder.layer" / index
            x = self.feed_forward(layer, self.attend(layer / "attention", x, bias))
        return x

    def embed(self, tables: Weights, tokens: Tokens) -> Output[Float32]:
        x = (tables / "word_embeddings").embedding(tokens.ids)
        x = x + (tables / "token_type_embeddings").embedding(type_ids(tokens))
        x = x + (tables / "position_embeddings").embedding(self.positions(tokens))
        return (tables / "LayerNorm").layer_norm(x, self.epsilon)

    def positions(self, tokens: Tokens) -> Output[Int64]:
        return layers.positions_of(tokens.ids)[None]

    def attention_bias(self, tokens: Tokens) -> Output[Float32]:
        return layers.attention_mask(tokens.mask)

    def attend(self, block: Weights, x: Output[Float32], bias: Output[Float32]) -> Output[Float32]:
        *inputs, output = (block / name for name in self.projections)
        query, key, value = (layers.split_heads(each.linear(x), self.heads) for each in inputs)
        attended = output.linear(layers.attention(query, key, value, bias))
        return (block / self.attention_norm).layer_norm(x + attended, self.epsilon)

    def feed_forward(self, layer: Weights, x: Output[Float32]) -> Output[Float32]:
        wide = self.activation((layer / "intermediate.dense").linear(x))
        narrow = (layer / "output.dense").linear(wide)
        return (layer / "output.LayerNorm").layer_norm(x + narrow, self.epsilon)

    def logits(self, tokens: Tokens) -> Output[Float32]:
        pooled = tw.tanh((self.body / "pooler.dense").linear(self.states(tokens)[:, 0]))
        return (self.weights / "classifier").linear(pooled)

    def vocabulary_logits(self, tokens: Tokens) -> Output[Float32]:
        head, words = self.weights / "cls.predictions", self.body / "embeddings.word_embeddings"
        x = self.activation((head / "transform.dense").linear(self.states(tokens)))
        x = (head / "transform.LayerNorm").layer_norm(x, self.epsilon)
        return self._decoded(x, head / "decoder", words) + decoder_bias(head)


def type_ids(tokens: Tokens) -> Output[Int64]:
    """Where the tokenizer gives no types, all tokens have the first."""
    return tw.constant(0, Int64) if tokens.type_ids is None else tokens.type_ids


def decoder_bias(head: Weights) -> Output[Float32]:
    """The bias of each word. It has two names, and a file may keep either."""
    return head.tensor("decoder.bias" if "decoder.bias" in head else "bias", None)
