"""Whisper: a decoder of text that attends to an encoded spectrogram (Radford et al., 2022)."""

import tensorwright as tw
from tensorwright._base.errors import ModelError
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import TextNetwork, Tokens
from tensorwright._sources.architectures.stepping import KeyValueCache, Step, encoder_keys, stacked
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64

_EPSILON = 1e-5


class Whisper(TextNetwork):
    prefix = "model"

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        self.depth = config.get("decoder_layers", 4)
        self.heads = config.get("decoder_attention_heads", 6)
        self.activation = layers.activation(config, "activation_function", "gelu")
        self.frames = 2 * config.get("max_source_positions", 1500)
        """Of the spectrogram that it reads at once."""

    @property
    def longest(self) -> int:
        return int(self.config.get("max_target_positions", 448))

    def hidden_states(self, tokens: Tokens) -> Output[Float32]:
        raise ModelError(
            'It reads sound, and only transcribes. Give task="transcription" (--task).'
        )

    def listen(self, spectrogram: Output[Float32]) -> Output[Float32]:
        """From [n, bands, frames] to the keys and values that the decoder's layers attend to."""
        encoder, x = self.body / "encoder", spectrogram
        for conv, stride in ((encoder / "conv1", 1), (encoder / "conv2", 2)):
            kernel, bias = conv.tensor("weight", None, None, 3), conv.tensor("bias", None)
            x = tw.nn.gelu(tw.nn.conv(x, kernel, bias, stride=stride, padding=1))
        x = x.mT + encoder.tensor("embed_positions.weight", self.frames // 2, None)
        heads = self.config.get("encoder_attention_heads", 6)
        for index in range(self.config.get("encoder_layers", 4)):
            layer = encoder / "layers" / index
            block, normalized = layer / "self_attn", _norm(layer / "self_attn_layer_norm", x)
            query, key, value = _project(block, "qkv", normalized, heads)
            x = x + (block / "out_proj").linear(layers.attention(query, key, value))
            x = x + self.feed_forward(layer, x)
        x = _norm(encoder / "layer_norm", x)
        blocks = (self.body / "decoder.layers" / at / "encoder_attn" for at in range(self.depth))
        return stacked([each for block in blocks for each in _project(block, "kv", x, self.heads)])

    def step(self, ids: Output[Int64]) -> Step:
        decoder, width = self.body / "decoder", self.config.get("d_model", 384) // self.heads
        cache = KeyValueCache(self.depth, self.heads, width)
        cross, mask = encoder_keys(self.depth, self.heads, width), cache.mask(ids)
        x = (decoder / "embed_tokens").embedding(ids)
        x = x + (decoder / "embed_positions").embedding(cache.positions(ids))
        for index in range(self.depth):
            layer = decoder / "layers" / index
            block, normalized = layer / "self_attn", _norm(layer / "self_attn_layer_norm", x)
            query, key, value = _project(block, "qkv", normalized, self.heads)
            keys, values = cache.extended(index, key, value)
            attended = layers.attention(query, keys, values, mask)
            x = x + (block / "out_proj").linear(attended)

            block, normalized = layer / "encoder_attn", _norm(layer / "encoder_attn_layer_norm", x)
            [query] = _project(block, "q", normalized, self.heads)
            attended = layers.attention(query, cross[:, 2 * index], cross[:, 2 * index + 1])
            x = x + (block / "out_proj").linear(attended)
            x = x + self.feed_forward(layer, x)
        last = _norm(decoder / "layer_norm", x)[:, -1]
        return Step(self._decoded(last, self.weights / "proj_out", decoder / "embed_tokens"), cache)

    def feed_forward(self, layer: Weights, x: Output[Float32]) -> Output[Float32]:
        wide = self.activation((layer / "fc1").linear(_norm(layer / "final_layer_norm", x)))
        return (layer / "fc2").linear(wide)


def _project(block: Weights, kinds: str, x: Output[Float32], heads: int) -> list[Output[Float32]]:
    """Queries, keys or values, by head."""
    return [layers.split_heads((block / f"{kind}_proj").linear(x), heads) for kind in kinds]


def _norm(weights: Weights, x: Output[Float32]) -> Output[Float32]:
    return weights.layer_norm(x, _EPSILON)
