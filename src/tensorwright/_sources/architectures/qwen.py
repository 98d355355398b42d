"""Qwen2, which is Llama with windows in its later layers, and Qwen3, which normalises each head."""

from tensorwright._graph import Output
from tensorwright._sources.architectures.llama import Llama
from tensorwright._sources.architectures.network import FULL, SLIDING
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32


class Qwen2(Llama):
    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        self.input_bias, self.output_bias, self.mlp_bias = True, False, False
        size = config.items().get("sliding_window", 4096)  # Null means that there is no window.
        if config.get("use_sliding_window") and size:
            self.window = size - 1 if self.is_causal else size
            first, depth = config.get("max_window_layers", 28), config["num_hidden_layers"]
            usual = [FULL if index < first else SLIDING for index in range(depth)]
            self.layer_types = self._layer_types(usual)


class Qwen3(Qwen2):
    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        self.input_bias = self.output_bias = bool(config.get("attention_bias"))

    def project(self, block: Weights, x: Output[Float32]) -> list[Output[Float32]]:
        query, key, value = super().project(block, x)
        return [self.norm(block / "q_norm", query), self.norm(block / "k_norm", key), value]
