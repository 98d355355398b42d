"""Nomic's BERT: rotary positions and gated layers, with BERT's norms (Nussbaum et al., 2024).

Its first repositories state their settings in the words of their own code, and transformers later
gave them its usual names. Both are read.
"""

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.bert import type_ids
from tensorwright._sources.architectures.network import TextNetwork, Tokens
from tensorwright._sources.architectures.rotary import read_rotary
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32


class NomicBert(TextNetwork):
    prefix = "nomic_bert"
    has_own_code = True
    extrapolates = True

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        config.refuse("prenorm", "causal", "parallel_block", "use_rms_norm", "moe_every_n_layers")
        config.refuse("rotary_emb_interleaved", "rotary_emb_scale_base", "rotary_scaling_factor")
        config.one_of("rotary_emb_fraction", 1)
        config.one_of("activation_function", "swiglu")
        self.depth: int = config.get("num_hidden_layers", config.get("n_layer", 12))
        self.heads: int = config.get("num_attention_heads", config.get("n_head", 12))
        self.epsilon: float = config.get("layer_norm_eps", config.get("layer_norm_epsilon", 1e-12))
        self.activation = layers.activation(config, "hidden_act", "silu")
        width = config.get("hidden_size", config.get("n_embd", 768))
        base = config.get("rope_theta", config.get("rotary_emb_base", 1000))
        self.rotary = read_rotary(config, config.get("head_dim", width // self.heads), base)

    @property
    def longest(self) -> int:
        return int(super().longest or self.config.get("n_positions", 2048))

    def hidden_states(self, tokens: Tokens) -> Output[Float32]:
        rotate = self.rotary.at(layers.positions_of(tokens.ids))
        tables, mask = self.body / "embeddings", layers.attention_mask(tokens.mask)
        x = (tables / "word_embeddings").embedding(tokens.ids)
        x = x + (tables / "token_type_embeddings").embedding(type_ids(tokens))
        x = (self.body / "emb_ln").layer_norm(x, self.epsilon)
        for index in range(self.depth):
            layer = self.body / "encoder.layers" / index
            x = x + self.attend(layer / "attn", x, rotate, mask)
            x = (layer / "norm1").layer_norm(x, self.epsilon)
            x = x + self.feed_forward(layer / "mlp", x)
            x = (layer / "norm2").layer_norm(x, self.epsilon)
        return x

    def attend(
        self, block: Weights, x: Output[Float32], rotate: layers.Activation, mask: Output[Float32]
    ) -> Output[Float32]:
        projected = (block / "Wqkv").linears(x, 3)
        query, key, value = (layers.split_heads(part, self.heads) for part in projected)
        return (block / "out_proj").linear(
            layers.attention(rotate(query), rotate(key), value, mask)
        )

    def feed_forward(self, block: Weights, x: Output[Float32]) -> Output[Float32]:
        gate = self.activation((block / "fc12").linear(x))
        return (block / "fc2").linear(gate * (block / "fc11").linear(x))

    def logits(self, tokens: Tokens) -> Output[Float32]:
        pooled = tw.tanh((self.body / "pooler.dense").linear(self.states(tokens)[:, 0]))
        return (self.weights / "classifier").linear(pooled)
