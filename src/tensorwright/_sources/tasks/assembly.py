"""`Assembly`: what a task builds its model from."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from tensorwright._base.errors import ModelError
from tensorwright._graph import Output
from tensorwright._ops import text as text_ops
from tensorwright._sources.architectures.network import Network, TextNetwork
from tensorwright._sources.choices import Choices
from tensorwright._sources.picture_inputs import pixel_inputs
from tensorwright._sources.repository import Repository, Settings
from tensorwright._sources.text_inputs import Text, read_text
from tensorwright._sources.workbench import Workbench
from tensorwright.dtypes import Float32

Outputs: TypeAlias = dict[str, Output[Any]]


class Reading(NamedTuple):
    """A model's raw inputs, made ready for its network."""

    inputs: Any
    """Tokens or pixels, whichever the network takes."""
    text: Text | None = None

    def combined(self, values: Output[Float32], method: Literal["mean", "max"]) -> Output[Float32]:
        """A vector for each row, from the one for each of its windows."""
        if not (self.text and self.text.windows):
            return values
        return text_ops.combine_windows(self.text.windows, self.text.tokens.mask, values, method)


@dataclass(frozen=True)
class Assembly:
    repository: Repository
    config: Settings
    choices: Choices
    """The user's, with the task and the treatment of long text filled in."""
    bench: Workbench
    network: Network[Any]

    @property
    def text_network(self) -> TextNetwork:
        assert isinstance(self.network, TextNetwork)
        return self.network

    def read(self, *names: str) -> Reading:
        """Make the inputs: texts of these names, or else `image`."""
        if not isinstance(self.network, TextNetwork):
            return Reading(pixel_inputs(self.repository, self.config, self.bench))
        text = read_text(self.repository, self.network, self.bench, self.choices, names)
        return Reading(text.tokens, text)

    def read_windows(self, *names: str, window: int | None = None) -> tuple[Text, text_ops.Windows]:
        """Make inputs of text, for a task whose answers are put together from windows."""
        parts = self.repository, self.text_network, self.bench, self.choices
        text = read_text(*parts, names, window=window, in_windows=True)
        assert text.windows
        return text, text.windows

    def logits(self, values: Output[Float32], rank: int) -> Output[Float32]:
        """A head's results under their usual name, once they prove to have the task's shape."""
        if values.rank != rank or not isinstance(values.shape[-1], int):
            each = "row" if rank == 2 else "token"
            raise ModelError(
                f"Expected logits for each {each}, but they have shape {values.shape}."
            )
        return self.bench.named("logits", values)

    def lists(self, outputs: Outputs) -> Outputs:
        """`outputs`, of which all but `count` are lists of that length."""
        for name in outputs.keys() - {"count"}:
            self.bench.note(name, count="count")
        return outputs
