"""CLIP: towers for text and pictures, with one space of vectors (Radford et al., 2021)."""

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers, patches
from tensorwright._sources.architectures.network import (
    ImageNetwork,
    InputT,
    Network,
    TextNetwork,
    Tokens,
)
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64

_MISSTATED_END = 2
"""Early configurations give this as the end token's id. The true one is the highest."""


class Tower(Network[InputT]):
    """One side's transformer, from a checkpoint of both sides or of this one alone."""

    section = ""
    """Where its settings are, if `config.json` has both sides'."""
    usual_heads, usual_epsilon, usual_activation = 12, 1e-5, "quick_gelu"

    def __init__(self, config: Settings, weights: Weights) -> None:
        if not str(config["model_type"]).endswith("_model"):
            own = config.get(f"{self.section}_dict", config.get(self.section, {}))
            config = Settings(f"{config.file}, in {self.section},", own)
        super().__init__(config, weights)
        self.depth = config.get("num_hidden_layers", 12)
        self.heads = config.get("num_attention_heads", self.usual_heads)
        self.epsilon = config.get("layer_norm_eps", self.usual_epsilon)
        self.activation = layers.activation(config, "hidden_act", self.usual_activation)

    def transform(self, x: Output[Float32], bias: Output[Float32] | None = None) -> Output[Float32]:
        for index in range(self.depth):
            layer = self.body / "encoder.layers" / index
            x = x + self.attend(layer / "self_attn", self.norm(layer / "layer_norm1", x), bias)
            x = x + self.feed_forward(layer / "mlp", self.norm(layer / "layer_norm2", x))
        return x

    def attend(
        self, block: Weights, x: Output[Float32], bias: Output[Float32] | None
    ) -> Output[Float32]:
        inputs = (block / f"{name}_proj" for name in "qkv")
        query, key, value = (layers.split_heads(each.linear(x), self.heads) for each in inputs)
        return (block / "out_proj").linear(layers.attention(query, key, value, bias))

    def feed_forward(self, mlp: Weights, x: Output[Float32]) -> Output[Float32]:
        return (mlp / "fc2").linear(self.activation((mlp / "fc1").linear(x)))

    def norm(self, weights: Weights, x: Output[Float32]) -> Output[Float32]:
        return weights.layer_norm(x, self.epsilon)

    def projected(self, name: str, x: Output[Float32]) -> Output[Float32]:
        """Into the shared space. A tower that was saved alone may have no way there."""
        return (self.weights / name).linear(x) if f"{name}.weight" in self.weights else x


class ClipImage(Tower[Output[Float32]], ImageNetwork):
    prefix, section = "vision_model", "vision_config"
    usual_patch = 32

    def hidden_states(self, pixels: Output[Float32]) -> Output[Float32]:
        tables = self.body / "embeddings"
        x = patches.after_class_token(tables.tensor("class_embedding", None), self.embed(pixels))
        x = x + tables.tensor("position_embedding.weight", None, None)
        return self.transform(self.norm(self.body / "pre_layrnorm", x))  # So it is spelt there.

    def embed(self, pixels: Output[Float32]) -> Output[Float32]:
        self.config.one_of("num_channels", 3)
        patches.check_size(pixels, patches.plane_of(self.config, "image_size", 224))
        patch = patches.plane_of(self.config, "patch_size", self.usual_patch)
        projection = self.body / "embeddings.patch_embedding"
        return patches.in_sequence(patches.embed(projection, pixels, patch))

    def embedding(self, pixels: Output[Float32]) -> Output[Float32] | None:
        token = self.norm(self.body / "post_layernorm", self.states(pixels)[:, 0])
        return self.projected("visual_projection", token)

    def logits(self, pixels: Output[Float32]) -> Output[Float32]:
        return (self.weights / "classifier").linear(tw.mean(self.states(pixels)[:, 1:], axis=1))


class ClipText(Tower[Tokens], TextNetwork):
    prefix, section = "text_model", "text_config"
    usual_heads, usual_length = 8, 77

    @property
    def longest(self) -> int:
        return super().longest or self.usual_length

    def hidden_states(self, tokens: Tokens) -> Output[Float32]:
        tables = self.body / "embeddings"
        x = (tables / "token_embedding").embedding(tokens.ids)
        x = x + (tables / "position_embedding").embedding(layers.positions_of(tokens.ids))
        x = self.transform(x, self.attention_bias(tokens))
        return self.norm(self.body / "final_layer_norm", x)

    def attention_bias(self, tokens: Tokens) -> Output[Float32] | None:
        return layers.attention_mask(tokens.mask, causal=True)

    def embedding(self, tokens: Tokens) -> Output[Float32]:
        """From the first end token, which has seen the whole text."""
        end = self.config.get("eos_token_id", 49407)
        if not isinstance(end, int):
            raise self.config.refusal("eos_token_id")
        scores = tokens.ids if end == _MISSTATED_END else (tokens.ids == end).cast(Int64)
        token = layers.state_at(self.states(tokens), tw.argmax(scores * tokens.mask, axis=1))
        return self.projected("text_projection", token)
