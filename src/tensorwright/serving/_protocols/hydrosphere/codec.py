"""Hydrosphere's messages, and a tensor format for the methods that its two versions share."""

from tensorwright._wire import FORMATS, DecodeLimits
from tensorwright._wire.format import Dims
from tensorwright._wire.hydrosphere import Hydrosphere2
from tensorwright._wire.schema import Message, has_unknown_field, parse
from tensorwright.serving._codecs.messages import ProtoFile

MESSAGES = ProtoFile(
    "tensorwright/serving/_protocols/hydrosphere/messages.proto", "hydrosphere.serving"
)
GATEWAY_SERVICE = "/hydrosphere.serving.gateway.GatewayService/"
RUNTIME_SERVICE = "/hydrosphere.serving.runtime.PredictionService/"


class _EitherVersion(Hydrosphere2):
    """The versions keep a shape in different fields, and each reads the other's as a scalar.

    A request of scalars does not show its version, so replies carry their shapes in both fields.
    """

    name = "hydrosphere"

    def write_shape(self, shape: Message, dims: Dims) -> None:
        super().write_shape(shape, dims)
        shape.MergeFromString(_version_3_shape()(dims=dims).SerializeToString())

    def read_shape(self, shape: Message, limits: DecodeLimits) -> Dims | None:
        if shape.dim or not has_unknown_field(shape, 1):
            return super().read_shape(shape, limits)
        dims = parse(_version_3_shape(), shape.SerializeToString()).dims
        limits._check_rank(len(dims))
        return tuple(dims)


def _version_3_shape() -> Message:
    return type(FORMATS["hydrosphere3"].message_class().tensor_shape)


EITHER_VERSION = _EitherVersion()
