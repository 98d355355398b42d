"""`Stub`: the client's side of one protocol over one transport."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar
from urllib.parse import quote

from tensorwright._base.cancellation import Cancellation
from tensorwright._tensor import Signature
from tensorwright._wire import DecodeLimits, Record

T = TypeVar("T")


@dataclass
class Stub(ABC, Generic[T]):
    """Asks one server about one model."""

    transport: T
    model: str
    version: str
    signature_name: str
    limits: DecodeLimits

    keeps_order: ClassVar[bool] = False
    """Whether the server's metadata gives the inputs in their order."""
    needs_signature: ClassVar[bool] = False
    """Whether replies leave out their types, so that only a signature can give them."""

    def model_path(self, root: str) -> str:
        """The model's HTTP path, as in `/v2/models/NAME/versions/1` for the root `/v2`."""
        version = f"/versions/{quote(self.version, safe='')}" if self.version else ""
        return f"{root}/models/{quote(self.model, safe='')}{version}"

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
