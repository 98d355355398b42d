"""ViT: a transformer over a picture's patches, with each norm first (Dosovitskiy et al., 2020)."""

from tensorwright._graph import Output
from tensorwright._sources.architectures import layers, patches
from tensorwright._sources.architectures.network import ImageNetwork
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32


class ViT(ImageNetwork):
    prefix = "vit"
    usual_patch, usual_epsilon = 16, 1e-12

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        self.depth = config.get("num_hidden_layers", 12)
        self.heads = config.get("num_attention_heads", 12)
        self.patch = patches.plane_of(config, "patch_size", self.usual_patch)
        self.epsilon = config.get("layer_norm_eps", self.usual_epsilon)
        self.activation = layers.activation(config, "hidden_act", "gelu")
        self.has_qkv_bias = config.get("qkv_bias", True)
        config.one_of("num_channels", 3)

    def hidden_states(self, pixels: Output[Float32]) -> Output[Float32]:
        tables = self.body / "embeddings"
        grid = patches.embed(tables / "patch_embeddings.projection", pixels, self.patch)
        x = patches.in_sequence(grid)
        x = patches.after_class_token(tables.tensor("cls_token", 1, 1, None), x)
        x = x + self.positions(tables.tensor("position_embeddings", 1, None, None), pixels)
        for index in range(self.depth):
            x = self.layer(self.body / "encoder.layer" / index, x)
        return (self.body / "layernorm").layer_norm(x, self.epsilon)

    def positions(self, table: Output[Float32], pixels: Output[Float32]) -> Output[Float32]:
        patches.check_size(pixels, patches.plane_of(self.config, "image_size", 224))
        return table

    def layer(self, layer: Weights, x: Output[Float32]) -> Output[Float32]:
        x = x + self.attend(layer, (layer / "layernorm_before").layer_norm(x, self.epsilon))
        normalized = (layer / "layernorm_after").layer_norm(x, self.epsilon)
        wide = self.activation((layer / "intermediate.dense").linear(normalized))
        return x + (layer / "output.dense").linear(wide)

    def attend(self, layer: Weights, x: Output[Float32]) -> Output[Float32]:
        inputs = (layer / "attention.attention" / name for name in ("query", "key", "value"))
        query, key, value = (
            layers.split_heads(each.linear(x, bias=self.has_qkv_bias), self.heads)
            for each in inputs
        )
        return (layer / "attention.output.dense").linear(layers.attention(query, key, value))

    def embedding(self, pixels: Output[Float32]) -> Output[Float32]:
        """The class token, through the pooler if the checkpoint has one."""
        token, pooler = self.states(pixels)[:, 0], self.body / "pooler.dense"
        if "weight" not in pooler:
            return token
        return layers.activation(self.config, "pooler_act", "tanh")(pooler.linear(token))

    def logits(self, pixels: Output[Float32]) -> Output[Float32]:
        return (self.weights / "classifier").linear(self.states(pixels)[:, 0])
