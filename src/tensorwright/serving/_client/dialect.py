"""`Dialect`: one protocol over one transport, as the client needs it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from tensorwright._base.cancellation import Cancellation
from tensorwright._tensor import Signature
from tensorwright._wire import DecodeLimits, Record

T = TypeVar("T")


@dataclass
class Dialect(ABC, Generic[T]):
    """Asks one server about one model."""

    transport: T
    model: str
    version: str
    signature_name: str
    limits: DecodeLimits

    keeps_order: ClassVar[bool] = False
    """Whether the server's metadata gives the inputs in their order."""
    needs_signature: ClassVar[bool] = False
    """Whether a reply leaves out its types."""

    @abstractmethod
    def describe(self, cancellation: Cancellation) -> Signature:
        """Ask for the model's signature."""

    @abstractmethod
    def predict(
        self,
        inputs: dict[str, Record],
        outputs: Sequence[str],
        signature: Signature,
        cancellation: Cancellation,
    ) -> dict[str, Record]:
        """Run the model. The reply may hold more than `outputs`; naming none asks for all."""
