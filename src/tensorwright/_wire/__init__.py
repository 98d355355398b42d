"""Protobuf messages to plain records and back, one file a format."""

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
