"""Gemma 3: Qwen3's layers with a norm on both sides of each block, and mostly local attention."""

from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import FULL, SLIDING
from tensorwright._sources.architectures.qwen import Qwen3
from tensorwright._sources.architectures.rotary import Rotary, read_rotary
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64


class Gemma3(Qwen3):
    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        config.refuse("attn_logit_softcapping")  # transformers applies it in only some kernels.
        self.activation = layers.activation(config, "hidden_activation", "gelu_pytorch_tanh")
        self.scale = config.get("query_pre_attn_scalar", 256) ** -0.5
        size = config.get("sliding_window", 4096)
        if config.get("use_bidirectional_attention"):
            self.is_causal, size = False, size // 2
        self.window = size - 1 if self.is_causal else size
        every, depth = config.get("sliding_window_pattern", 6), config["num_hidden_layers"]
        usual = [SLIDING if (index + 1) % every else FULL for index in range(depth)]
        self.layer_types = self._layer_types(usual)

    def read_rotaries(self) -> dict[str, Rotary]:
        config, width = self.config, self.head_width
        local = config.get("rope_local_base_freq", 10_000)
        return {
            FULL: read_rotary(config, width, config.get("rope_theta", 1_000_000), FULL),
            SLIDING: read_rotary(config, width, local, SLIDING, scaled=False),
        }

    def embed(self, ids: Output[Int64]) -> Output[Float32]:
        x = super().embed(ids)
        return x * float(layers.width_of(x) ** 0.5)

    def finish_layer(
        self, layer: Weights, x: Output[Float32], attended: Output[Float32]
    ) -> Output[Float32]:
        x = x + self.norm(layer / "post_attention_layernorm", attended)
        fed = self.feed_forward(layer, self.norm(layer / "pre_feedforward_layernorm", x))
        return x + self.norm(layer / "post_feedforward_layernorm", fed)

    def norm(self, weights: Weights, x: Output[Float32]) -> Output[Float32]:
        scale = 1 + weights.tensor("weight", layers.width_of(x))
        return layers.rms_normalized(x, self.epsilon) * scale
