"""What a family of networks provides, and what the tasks may ask of one."""

from typing import ClassVar, Generic, NamedTuple, TypeVar

from tensorwright._base.errors import ModelError
from tensorwright._base.forks import cached_property
from tensorwright._graph import Output
from tensorwright._sources.architectures.stepping import Step
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Settings
from tensorwright.dtypes import Float32, Int64

InputT = TypeVar("InputT")
SLIDING, FULL = "sliding_attention", "full_attention"
_FOR_WHOLE_ROWS = ("text-classification", "image-classification")


class Tokens(NamedTuple):
    """Each is [n, tokens], padded on the right."""

    ids: Output[Int64]
    mask: Output[Int64]
    type_ids: Output[Int64] | None
    """Which text of a pair each token is from, if the repository's tokenizer says so."""


class Network(Generic[InputT]):
    """The network that `config.json` describes, on a checkpoint's weights.

    A family reads its settings in `__init__`, and refuses those that it does not implement there,
    before any weight is downloaded.
    """

    prefix: ClassVar[str] = ""
    """Where the body's weights are, in a checkpoint that also has a head."""
    has_own_code: ClassVar[bool] = False
    """Whether the family's repositories name Python code in `auto_map`, which its file follows."""

    def __init__(self, config: Settings, weights: Weights) -> None:
        self.config, self.weights = config, weights

    @classmethod
    def has_head(cls, task: str) -> bool:
        """Whether the family implements the head for a task, which has optimum's name."""
        return cls.logits is not Network.logits or task not in _FOR_WHOLE_ROWS

    @cached_property
    def body(self) -> Weights:
        """The weights of everything but the head."""
        has_head = any(name.startswith(f"{self.prefix}.") for name in self.weights.checkpoint.names)
        return self.weights / self.prefix if has_head else self.weights

    def hidden_states(self, inputs: InputT, /) -> Output[Float32]:
        """A vector for each token or patch, as [n, tokens, width], or a map of features."""
        raise NotImplementedError

    def states(self, inputs: InputT, /) -> Output[Float32]:
        """The hidden states, under the name that users can extract them by."""
        return self.weights.bench.named("last_hidden_state", self.hidden_states(inputs))

    def embedding(self, inputs: InputT, /) -> Output[Float32] | None:
        """A vector for each row, where the family's own definition says what that is."""
        return None

    def logits(self, inputs: InputT, /) -> Output[Float32]:
        """[n, classes], from the head that classifies a whole row."""
        raise self._no_head("classification")

    def _no_head(self, purpose: str) -> ModelError:
        return ModelError(
            f"Tensorwright does not implement the head for {purpose} of "
            f"{self.config.get('model_type')!r} models."
        )


class ImageNetwork(Network[Output[Float32]]):
    """It reads pixels, as [n, 3, height, width]."""


class TextNetwork(Network[Tokens]):
    extrapolates: ClassVar[bool] = False
    """Whether it can read more than `longest` tokens, as it has no table of positions."""

    @classmethod
    def has_head(cls, task: str) -> bool:
        if task == "question-answering":  # With an encoder and a decoder, it reads the decoder.
            return cls.encode is TextNetwork.encode
        if task == "fill-mask":
            return cls.vocabulary_logits is not TextNetwork.vocabulary_logits
        return super().has_head(task)

    @property
    def longest(self) -> int | None:
        """The most tokens that it was made for."""
        positions: int | None = self.config.get("max_position_embeddings")
        return positions

    @property
    def padded_length(self) -> int | None:
        """The length that every row must be padded to, if it was trained so."""
        return None

    def token_logits(self, tokens: Tokens, /) -> Output[Float32]:
        """[n, tokens, classes]."""
        return (self.weights / "classifier").linear(self.states(tokens))

    def span_logits(self, tokens: Tokens, /) -> Output[Float32]:
        """[n, tokens, 2]: for an answer's starting at each token, and for its ending there."""
        return (self.weights / "qa_outputs").linear(self.states(tokens), 2)

    def vocabulary_logits(self, tokens: Tokens, /) -> Output[Float32]:
        """[n, tokens, words], from the head that fills in masked words."""
        raise self._no_head("masked words")

    def step(self, ids: Output[Int64], /) -> Step:
        """The logits for the token after `ids`, which follow the tokens in a cache."""
        raise self._no_head("generation")

    def encode(self, ids: Output[Int64], /) -> Output[Float32] | None:
        """The keys and values that each step attends to, where an encoder reads the prompt."""
        return None

    def _decoded(self, x: Output[Float32], decoder: Weights, words: Weights) -> Output[Float32]:
        """The product that scores each word, whose matrix is often the table of `words`."""
        is_tied = self.config.get("tie_word_embeddings", True) and "weight" not in decoder
        return (words if is_tied else decoder).linear(x, bias=False)

    def _layer_types(self, otherwise: list[str]) -> list[str]:
        """Whether each layer attends in a sliding window, or to everything."""
        stated: list[str] = self.config.get("layer_types", otherwise)
        if len(stated) != len(otherwise) or not {*stated} <= {SLIDING, FULL}:
            raise self.config.refusal("layer_types")
        return stated
