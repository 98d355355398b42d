"""ResNet: convolutions with shortcuts (He et al., 2015), as transformers and timm store it."""

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.network import ImageNetwork
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32

_SHOWN_BY_WEIGHTS = (
    *("layers", "channels", "num_classes", "stem_type", "stem_width", "avg_down"),
    *("cardinality", "base_width", "block_reduce_first", "down_kernel_size"),
)
_FOR_TRAINING = ("drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last")
_EPSILON = 1e-5


def convolve(conv: Weights, norm: Weights, x: Output[Float32], stride: int = 1) -> Output[Float32]:
    """A convolution that is padded by half its window, and then a batch norm."""
    kernel = conv.tensor("weight", None, None, None, None)
    channels, in_a_group = x.shape[1], kernel.shape[1]
    assert isinstance(channels, int) and isinstance(in_a_group, int)
    padding, groups = layers.width_of(kernel) // 2, channels // in_a_group
    x = tw.nn.conv(x, kernel, stride=stride, padding=padding, groups=groups)
    scale = norm.tensor("weight", None) / tw.sqrt(norm.tensor("running_var", None) + _EPSILON)
    shift = norm.tensor("bias", None) - norm.tensor("running_mean", None) * scale
    return x * scale[:, None, None] + shift[:, None, None]


class ResNet(ImageNetwork):
    prefix = "resnet"

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        self.activation = layers.activation(config, "hidden_act", "relu")
        self.is_bottleneck = config.one_of("layer_type", "bottleneck", "basic") == "bottleneck"
        config.one_of("num_channels", 3)

    def hidden_states(self, pixels: Output[Float32]) -> Output[Float32]:
        x = self.activation(self.unit(self.body / "embedder.embedder", pixels, 2))
        x = tw.nn.max_pool(x, 3, stride=2, padding=1)
        for stage, depth in enumerate(self.config.get("depths", (3, 4, 6, 3))):
            halves = stage > 0 or self.config.get("downsample_in_first_stage", False)
            for index in range(depth):
                block = self.body / "encoder.stages" / stage / "layers" / index
                x = self.block(block, x, 2 if halves and index == 0 else 1)
        return x

    def block(self, block: Weights, x: Output[Float32], stride: int) -> Output[Float32]:
        strides = [stride, 1]
        if self.is_bottleneck:
            strides.insert(2 if self.config.get("downsample_in_bottleneck", False) else 0, 1)
        y = self.unit(block / "layer.0", x, strides[0])
        for index in range(1, len(strides)):  # `hidden_act` does not reach inside a block.
            y = self.unit(block / "layer" / index, tw.nn.relu(y), strides[index])
        if "shortcut.convolution.weight" in block:
            x = self.unit(block / "shortcut", x, stride)
        return self.activation(y + x)

    def unit(self, unit: Weights, x: Output[Float32], stride: int) -> Output[Float32]:
        return convolve(unit / "convolution", unit / "normalization", x, stride)

    def embedding(self, pixels: Output[Float32]) -> Output[Float32]:
        return tw.mean(self.states(pixels), axis=(2, 3))

    def logits(self, pixels: Output[Float32]) -> Output[Float32]:
        return (self.weights / "classifier.1").linear(self.embedding(pixels))


class TimmResNet(ImageNetwork):
    """Its configuration gives only a name, so its layers are found from its weights."""

    prefix = "timm_model"

    def __init__(self, config: Settings, weights: Weights) -> None:
        super().__init__(config, weights)
        config.one_of("global_pool", "avg")
        config.one_of("do_pooling", True)
        arguments = Settings(f"{config.file}, in model_args,", config.get("model_args", {}))
        for key, usual in (("global_pool", "avg"), ("in_chans", 3), ("output_stride", 32)):
            arguments.one_of(key, usual)
        arguments.refuse_others(*_SHOWN_BY_WEIGHTS, *_FOR_TRAINING)

    def hidden_states(self, pixels: Output[Float32]) -> Output[Float32]:
        x = tw.nn.max_pool(tw.nn.relu(self.stem(pixels)), 3, stride=2, padding=1)
        for stage in range(1, 5):
            blocks, index = self.body / f"layer{stage}", 0
            while index == 0 or f"{index}.conv1.weight" in blocks:
                x = self.block(blocks / index, x, 2 if stage > 1 and index == 0 else 1)
                index += 1
        return x

    def stem(self, x: Output[Float32]) -> Output[Float32]:
        first = self.body / "conv1"
        if "weight" in first:
            return convolve(first, self.body / "bn1", x, 2)
        x = tw.nn.relu(convolve(first / 0, first / 1, x, 2))
        x = tw.nn.relu(convolve(first / 3, first / 4, x))
        return convolve(first / 6, self.body / "bn1", x)

    def block(self, block: Weights, x: Output[Float32], stride: int) -> Output[Float32]:
        strides = [1, stride, 1] if "conv3.weight" in block else [stride, 1]
        y = convolve(block / "conv1", block / "bn1", x, strides[0])
        for number, step in enumerate(strides[1:], 2):
            y = convolve(block / f"conv{number}", block / f"bn{number}", tw.nn.relu(y), step)
        return tw.nn.relu(y + self.shortcut(block / "downsample", x, stride))

    def shortcut(self, steps: Weights, x: Output[Float32], stride: int) -> Output[Float32]:
        if "0.weight" in steps:
            return convolve(steps / 0, steps / 1, x, stride)
        if "1.weight" not in steps:
            return x
        if stride > 1:  # The padding keeps the last row and column of an odd size.
            x = tw.nn.average_pool(x, 2, padding=[(0, 1), (0, 1)])
        return convolve(steps / 1, steps / 2, x)

    def embedding(self, pixels: Output[Float32]) -> Output[Float32]:
        return tw.mean(self.states(pixels), axis=(2, 3))

    def logits(self, pixels: Output[Float32]) -> Output[Float32]:
        return (self.body / "fc").linear(self.embedding(pixels))
