"""DINOv2: ViT with scaled residuals, and positions that fit any size (Oquab et al., 2023)."""

import math

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.vit import ViT
from tensorwright._sources.architectures.weights import Weights
from tensorwright.dtypes import Float32, Int64


class Dinov2(ViT):
    prefix = "dinov2"
    usual_patch, usual_epsilon = 14, 1e-6

    def positions(self, table: Output[Float32], pixels: Output[Float32]) -> Output[Float32]:
        """The table has the class token's position, and then a square grid of patches."""
        count, width = table.shape[1], layers.width_of(table)
        assert isinstance(count, int)
        side = math.isqrt(count - 1)
        grid = tw.reshape(table[:, 1:].mT, [1, width, side, side])
        sizes = tw.concat([tw.constant([1, width], Int64), tw.shape(pixels)[2:] // self.patch])
        # ONNX's own cubic filter is PyTorch's, where that of `tw.image.resize` is Pillow's.
        [resized] = tw.onnx.op("Resize", grid, None, None, sizes, mode="cubic")
        flat = tw.reshape(resized.expect(Float32), [1, width, sizes[2] * sizes[3]])
        return tw.concat([table[:, :1], flat.mT], axis=1)

    def layer(self, layer: Weights, x: Output[Float32]) -> Output[Float32]:
        attended = self.attend(layer, (layer / "norm1").layer_norm(x, self.epsilon))
        x = x + attended * layer.tensor("layer_scale1.lambda1", None)
        mixed = self.feed_forward(layer / "mlp", (layer / "norm2").layer_norm(x, self.epsilon))
        return x + mixed * layer.tensor("layer_scale2.lambda1", None)

    def feed_forward(self, mlp: Weights, x: Output[Float32]) -> Output[Float32]:
        if self.config.get("use_swiglu_ffn", False):
            gate, up = (mlp / "weights_in").linears(x, 2)
            return (mlp / "weights_out").linear(layers.silu(gate) * up)
        return (mlp / "fc2").linear(self.activation((mlp / "fc1").linear(x)))

    def logits(self, pixels: Output[Float32]) -> Output[Float32]:
        states = self.states(pixels)
        features = tw.concat([states[:, 0], tw.mean(states[:, 1:], axis=1)], axis=1)
        return (self.weights / "classifier").linear(features)
