"""What the transformers of pictures share: cutting a picture into patches, which are its tokens."""

import tensorwright as tw
from tensorwright._base.errors import ModelError
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32


def plane_of(config: Settings, key: str, default: int) -> tuple[int, int]:
    """A setting that is a height and a width, or one number for both."""
    size = config.get(key, default)
    height, width = (size, size) if isinstance(size, int) else size
    return height, width


def check_size(pixels: Output[Float32], size: tuple[int, int]) -> None:
    """A table of positions fits pictures of one size."""
    if tuple(pixels.shape[2:]) != size:
        raise ModelError(
            f"Its image_size is {list(size)}, but its image processor gives {pixels.shape[2:]}."
        )


def embed(projection: Weights, pixels: Output[Float32], patch: tuple[int, int]) -> Output[Float32]:
    """A vector for each patch, as [n, rows, columns, width]."""
    kernel = projection.tensor("weight", None, 3, *patch)
    bias = projection.tensor("bias", None) if "bias" in projection else None
    return tw.permute_dims(tw.nn.conv(pixels, kernel, bias, stride=patch), (0, 2, 3, 1))


def in_sequence(grid: Output[Float32]) -> Output[Float32]:
    """From [n, rows, columns, width] to [n, patches, width]."""
    sizes = tw.shape(grid)
    return tw.reshape(grid, [sizes[0], sizes[1] * sizes[2], layers.width_of(grid)])


def after_class_token(token: Output[Float32], patches: Output[Float32]) -> Output[Float32]:
    """Put a learned token before each picture's patches."""
    tokens = tw.broadcast_to(token, [tw.shape(patches)[0], 1, layers.width_of(patches)])
    return tw.concat([tokens, patches], axis=1)
