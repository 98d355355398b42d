"""Protobuf messages to plain records and back.

A record is `(dtype, array)`. Each format's file describes its message as a `Format`; the encoder,
the decoder and the limits on size are shared.

>>> data = encode((tw.Int8, np.array([1, 2], np.int8)), FORMATS["onnx"])
>>> Decoder(FORMATS["onnx"]).from_bytes(data)
(Int8, array([1, 2], dtype=int8))
"""

from tensorwright._wire.decoder import Decoder
from tensorwright._wire.encoder import encode, encode_into
from tensorwright._wire.format import Encoding, Format, Record
from tensorwright._wire.limits import DecodeLimits
from tensorwright._wire.registry import FORMATS, FormatName, format_named, format_of

__all__ = [
    "FORMATS",
    "DecodeLimits",
    "Decoder",
    "Encoding",
    "Format",
    "FormatName",
    "Record",
    "encode",
    "encode_into",
    "format_named",
    "format_of",
]
