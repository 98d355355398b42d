"""ModernBERT: rotary positions, gated layers, and mostly local attention (Warner et al., 2024)."""

from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import FULL, SLIDING, TextNetwork, Tokens
from tensorwright._sources.architectures.rotary import read_rotary
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32


class ModernBert(TextNetwork):
    prefix = "model"
    extrapolates = True

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        self.heads: int = config.get("num_attention_heads", 12)
        self.activation = layers.activation(config, "hidden_activation", "gelu")
        depth, every = config["num_hidden_layers"], config.get("global_attn_every_n_layers", 3)
        self.layer_types = self._layer_types([SLIDING if i % every else FULL for i in range(depth)])
        window = config.get("sliding_window", config.get("local_attention", 128) // 2)
        self.windows: dict[str, int | None] = {FULL: None, SLIDING: window}
        width = config["hidden_size"] // self.heads
        far = config.get("global_rope_theta", 160_000)
        near = config.items().get("local_rope_theta", 10_000) or far  # Null means the same.
        self.rotaries = {
            FULL: read_rotary(config, width, far, FULL),
            SLIDING: read_rotary(config, width, near, SLIDING),
        }

    def hidden_states(self, tokens: Tokens) -> Output[Float32]:
        positions = layers.positions_of(tokens.ids)
        rotations = {kind: rotary.at(positions) for kind, rotary in self.rotaries.items()}
        masks = {k: layers.attention_mask(tokens.mask, window=w) for k, w in self.windows.items()}
        x = (self.body / "embeddings.tok_embeddings").embedding(tokens.ids)
        x = self.norm(self.body / "embeddings.norm", x)
        for index, kind in enumerate(self.layer_types):
            layer = self.body / "layers" / index
            normalized = self.norm(layer / "attn_norm", x) if index else x
            x = x + self.attend(layer / "attn", normalized, rotations[kind], masks[kind])
            x = x + self.feed_forward(layer / "mlp", self.norm(layer / "mlp_norm", x))
        return self.norm(self.body / "final_norm", x)

    def attend(
        self, block: Weights, x: Output[Float32], rotate: layers.Activation, mask: Output[Float32]
    ) -> Output[Float32]:
        bias = self.config.get("attention_bias", False)
        projected = (block / "Wqkv").linears(x, 3, bias=bias)
        query, key, value = (layers.split_heads(part, self.heads) for part in projected)
        attended = layers.attention(rotate(query), rotate(key), value, mask)
        return (block / "Wo").linear(attended, bias=bias)

    def feed_forward(self, block: Weights, x: Output[Float32]) -> Output[Float32]:
        bias = self.config.get("mlp_bias", False)
        wide, gate = (block / "Wi").linears(x, 2, bias=bias)
        return (block / "Wo").linear(self.activation(wide) * gate, bias=bias)

    def norm(self, weights: Weights, x: Output[Float32]) -> Output[Float32]:
        bias = self.config.get("norm_bias", False)
        return weights.layer_norm(x, self.config.get("norm_eps", 1e-5), bias=bias)

    def head(self, x: Output[Float32]) -> Output[Float32]:
        """The hidden layer that every task's head begins with."""
        x = (self.weights / "head.dense").linear(x, bias=self.config.get("classifier_bias", False))
        activation = layers.activation(self.config, "classifier_activation", "gelu")
        return self.norm(self.weights / "head.norm", activation(x))

    def logits(self, tokens: Tokens) -> Output[Float32]:
        states = self.states(tokens)
        reads_first = self.config.one_of("classifier_pooling", "cls", "mean") == "cls"
        pooled = states[:, 0] if reads_first else layers.weighted_mean(states, tokens.mask)
        return (self.weights / "classifier").linear(self.head(pooled))

    def token_logits(self, tokens: Tokens) -> Output[Float32]:
        return (self.weights / "classifier").linear(self.head(self.states(tokens)))

    def span_logits(self, tokens: Tokens) -> Output[Float32]:
        return self.token_logits(tokens)

    def vocabulary_logits(self, tokens: Tokens) -> Output[Float32]:
        decoder, words = self.weights / "decoder", self.body / "embeddings.tok_embeddings"
        x = self._decoded(self.head(self.states(tokens)), decoder, words)
        return x + decoder.tensor("bias", None) if self.config.get("decoder_bias", True) else x
