"""`Generate`: from a prompt or a conversation to the text that follows."""

from __future__ import annotations

import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import DecodeError, InputError, RunError
from tensorwright._base.json_text import parse_json
from tensorwright._engines.host.tokenizing import decoded, encoded, read_tokenizer
from tensorwright._onnx.nodes import attribute
from tensorwright._runtime.generation.chat import ChatTemplate
from tensorwright._runtime.generation.node import DecodingNode
from tensorwright._runtime.generation.pieces import Pieces
from tensorwright._runtime.generation.sampling import Rules, Sampler
from tensorwright._runtime.generation.scheduler import Scheduler
from tensorwright._runtime.runner import Arrays
from tensorwright._tensor import tensor
from tensorwright._tensor.incoming import Array

_UNSTATED = -1
"""The value of `max_tokens` that leaves it to the model."""
_USUAL_MAX_TOKENS = 256
# No tokenizer gets more bytes than this into a token, so a longer prompt is refused unread.
_MOST_BYTES_IN_A_TOKEN = 128


class TextGenerator:
    """Any number of threads may share one."""

    def __init__(self, node: DecodingNode, scheduler: Scheduler) -> None:
        self.scheduler, self._rules = scheduler, Rules.of(node)
        self._tokenizer = read_tokenizer(node)
        self._template: ChatTemplate | None = None
        if source := attribute(node, "chat_template"):
            variables = parse_json(attribute(node, "special_tokens", "{}"))
            self._template = ChatTemplate(source, self._tokenizer, variables)
        self._context: int = attribute(node, "context", 0)
        self._max_length: int = attribute(node, "max_length", 0)
        self._decoder_start: int | None = attribute(node, "decoder_start_token_id")
        self._cleans_up = bool(attribute(node, "clean_up_tokenization_spaces"))
        self._defaults = {k: x.item() for k, x in node.defaults.items()}

    def start(
        self,
        row: Mapping[str, Any],
        cancellation: Cancellation | None,
        *,
        stop: Sequence[str] = (),
        raw: bool = False,
        open_ended: bool = False,
        on_text: Callable[[str], object] | None = None,
    ) -> Future[Arrays]:
        """Start on one row. The result also has `prompt_tokens` and `completion_tokens`.

        Args:
            row: The inputs, as scalars. Those that are missing take their defaults.
            cancellation: Ends the sequence at its next step.
            stop: Strings that end the text, and are left out of it.
            raw: Whether `prompt` is text to go on from, even where there is a chat template.
            open_ended: Whether to go on while there is room, where no `max_tokens` is stated.
            on_text: Called with each piece of the text, on the scheduler's thread.
        """
        values = self._defaults | {name: _scalar(x) for name, x in row.items() if x is not None}
        ids, is_chat = self._prompt(values, raw)
        prompt, encoder_inputs = ids, None
        if self._decoder_start is not None:
            prompt, encoder_inputs = [self._decoder_start], {"ids": np.array(ids, np.int64)}
        most = self._most_tokens(values["max_tokens"], len(prompt), open_ended, encoder_inputs)
        options = (values[name] for name in ("temperature", "top_p", "seed"))
        sampler = Sampler(self._rules, prompt, *options)
        before = [] if is_chat or encoder_inputs else ids
        pieces = Pieces(self._tokenizer, before, stop, cleans_up=self._cleans_up)
        texts, result = list[str](), Future[Arrays]()
        result.set_running_or_notify_cancel()
        reason = "length"

        def emit(text: str) -> None:
            texts.append(text)
            if text and on_text:
                on_text(text)

        def advance(logits: Array) -> list[int]:
            nonlocal reason
            token = sampler.choose(logits)
            if not (has_ended := token in self._rules.eos_token_id):
                emit(pieces.add(token))
            if not (has_ended or pieces.has_stopped or sampler.count == most):
                return [token]
            emit(pieces.rest())
            reason = "stop" if has_ended or pieces.has_stopped else "length"
            return []

        def finish(sequence: Future[None]) -> None:
            if error := sequence.exception():
                result.set_exception(error)
                return
            outputs = {"text": "".join(texts), "finish_reason": reason}
            counts = {"prompt_tokens": len(ids), "completion_tokens": sampler.count}
            result.set_result({name: tensor(x)._array for name, x in (outputs | counts).items()})

        sequence = self.scheduler.submit(prompt, most, advance, encoder_inputs, cancellation)
        sequence.add_done_callback(finish)
        return result

    def stream(self, row: Mapping[str, Any]) -> Iterator[str]:
        """One row's text, in pieces. Its sequence ends when the iterator is closed or dropped."""
        cancellation, pieces = Cancellation(), queue.SimpleQueue[str | None]()

        def read() -> Iterator[str]:
            try:
                yield ""  # From here on, closing the iterator runs the `finally` clause.
                yield from iter(pieces.get, None)
                future.result()
            finally:
                cancellation.cancel(RunError("The text of stream is no longer wanted."))

        future = self.start(row, cancellation, on_text=pieces.put)
        future.add_done_callback(lambda _: pieces.put(None))
        next(iterator := read())
        return iterator

    def close(self) -> None:
        """It holds nothing of its own."""

    def _prompt(self, values: Mapping[str, Any], raw: bool) -> tuple[list[int], bool]:
        """A row's tokens, and whether they are a conversation."""
        prompt, messages = (as_bytes(values.get(name, b"")) for name in ("prompt", "messages"))
        if prompt and messages:
            raise InputError("Give a prompt or messages, and not both.")
        if max(len(prompt), len(messages)) > _MOST_BYTES_IN_A_TOKEN * self._context:
            raise self._too_long(f"{max(len(prompt), len(messages)):,} bytes")
        template = None if raw else self._template
        if messages and not template:
            raise InputError("The model has no chat template, so give it a prompt, not messages.")
        if not template:
            ids = encoded(self._tokenizer, [decoded(prompt)]).ids
        elif messages:
            ids = template.encode(_conversation(messages))
        else:
            ids = template.encode([{"role": "user", "content": decoded(prompt)}]) if prompt else []
        if not ids:
            raise InputError(f"Give a prompt{' or messages' * bool(template)} that is not empty.")
        if len(ids) + (self._decoder_start is None) > self._context:
            raise self._too_long(f"{len(ids):,} tokens")
        return ids, bool(template)

    def _too_long(self, size: str) -> InputError:
        return InputError(
            f"The prompt has {size}, which leaves no room in the model's context of "
            f"{self._context:,} tokens. Shorten it."
        )

    def _most_tokens(
        self, asked: int, length: int, open_ended: bool, encoder_inputs: Arrays | None
    ) -> int:
        if asked == _UNSTATED:
            usual = (
                self.scheduler.room(encoder_inputs) - length if open_ended else _USUAL_MAX_TOKENS
            )
            asked = max(self._max_length - length if self._max_length > length else usual, 1)
        if asked < 1:
            raise InputError(f"Expected max_tokens to be 1 or more; got {asked}.")
        return min(asked, self._context - length)


def _conversation(messages: bytes) -> object:
    try:
        return parse_json(messages)
    except DecodeError as error:
        raise InputError(f"Expected messages to be a conversation as JSON. {error}") from None


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray | np.generic) else value


def as_bytes(text: str | bytes) -> bytes:
    return text.encode(errors="surrogatepass") if isinstance(text, str) else text
