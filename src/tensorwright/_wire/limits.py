"""`DecodeLimits`: how much a message may ask of its reader."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from tensorwright._base.errors import DecodeError, InputError

MAX_DEPTH = 32
"""A map's level takes three messages, and protobuf's readers stop at 100."""

_CEILINGS = {"max_bytes": 2**62, "max_fill_bytes": 2**62, "max_rank": 64, "max_depth": MAX_DEPTH}


@dataclass(frozen=True, kw_only=True, slots=True)
class DecodeLimits:
    """What one message may decode to. Past a limit, decoding raises `DecodeError`.

    >>> DecodeLimits(max_bytes=1_000_000).max_rank
    32
    """

    max_bytes: int = 2**31
    """The size of the decoded data, nested tensors included."""
    max_fill_bytes: int = 2**26
    """How much of that the message may leave out, as TensorFlow's fill rule lets it."""
    max_rank: int = 32
    """The number of dimensions; at most 64."""
    max_depth: int = 16
    """The levels of nested maps, or of a signature's nested fields; at most 32."""

    def __post_init__(self) -> None:
        for name, ceiling in _CEILINGS.items():
            value = getattr(self, name)
            if type(value) is not int or not 0 <= value <= ceiling:
                raise InputError(f"{name} is an integer from 0 to {ceiling:,}; got {value!r}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(DecodeLimits, **asdict(self)), ()

    @staticmethod
    def _or_default(limits: object) -> "DecodeLimits":
        if limits is None:
            return _DEFAULT
        if not isinstance(limits, DecodeLimits):
            raise InputError(f"Expected limits as a tw.DecodeLimits; got {limits!r:.60}.")
        return limits

    def _exceeded(self, name: str, finding: str) -> DecodeError:
        limit = getattr(self, name)
        if limit == _CEILINGS[name]:
            fix = f"That is as high as {name} goes."
        else:
            fix = f"If you trust the data, raise {name} (tw.DecodeLimits, or --limit in a command)."
        return DecodeError(f"{finding}, over the limit of {limit:,}. {fix}")

    def _check_bytes(self, size: int) -> None:
        if size > self.max_bytes:
            raise self._exceeded("max_bytes", f"The data needs {_amount(size)}")

    def _check_fill(self, size: int) -> None:
        if size > self.max_fill_bytes:
            finding = f"The shape asks for {_amount(size)} that the message leaves out"
            raise self._exceeded("max_fill_bytes", finding)

    def _check_rank(self, rank: int) -> None:
        if rank > self.max_rank:
            raise self._exceeded("max_rank", f"The shape has {rank:,} dimensions")

    def _check_depth(self, depth: int) -> None:
        if depth > self.max_depth:
            raise self._exceeded("max_depth", f"Maps are nested {depth} deep")


def _amount(size: int) -> str:
    return f"{size:,} bytes" if size < 2**64 else "more than 2^64 bytes"


_DEFAULT = DecodeLimits()
