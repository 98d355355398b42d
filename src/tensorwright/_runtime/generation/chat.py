"""A conversation as token ids, through its model's chat template.

A template joins messages with control tokens such as `<|im_end|>`, and a tokenizer would find those
in a user's text too. So each one in a message gets a mark inside it before rendering, and the whole
ones that are left are the template's. If there are marks, the text goes to a copy of the tokenizer
that knows control tokens only by aliases, with the template's replaced by theirs.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from tensorwright._base.errors import InputError, listing, with_context
from tensorwright._base.forks import cached_property
from tensorwright._base.templates import compile_chat_template
from tensorwright._engines.host.tokenizing import encoded

Message: TypeAlias = dict[str, str]

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_REASONING_TAGS = {"<think>", "</think>"}
"""A model writes these itself, and its template looks for them in its earlier replies."""
_MARK, _ALIAS = "\ufdd0", "\ufdd1"
"""Unicode keeps these two for a program's own use."""


class ChatTemplate:
    """Renders as transformers does. Any number of threads may share one."""

    def __init__(self, source: str, tokenizer: Any, special_tokens: Mapping[str, str]) -> None:
        """`special_tokens` are the template's variables, such as `bos_token`."""
        self._template, self._tokenizer = compile_chat_template(source, special_tokens), tokenizer
        self._controls: dict[str, int] = {
            token.content: number
            for number, token in tokenizer.get_added_tokens_decoder().items()
            if token.special or (token.content in source and not token.content.isspace())
        }
        self._any_control = _any_of(self._controls)
        self._in_replies = _any_of(self._controls.keys() - _REASONING_TAGS)
        self._any_start = _any_of({control[0] for control in self._controls})
        harmless = {*_REASONING_TAGS, special_tokens.get("unk_token")}
        self._guarded = {n for control, n in self._controls.items() if control not in harmless}

    def encode(self, messages: object) -> list[int]:
        """The ids of a conversation in OpenAI's form, up to where the assistant's reply begins."""
        conversation = _checked(messages)
        text = self._render(conversation, self._controls_of)
        ids = self._encode_marked(text) if _MARK in text else _ids(self._tokenizer, text)
        # A template's filters or a tokenizer's normalising may still make a control token of what
        # was none. With every possible start of one marked, only the template's own are left.
        own = self._any_control.findall(self._render(conversation, lambda _: self._any_start))
        wanted = [n for n in map(self._controls.__getitem__, own) if n in self._guarded]
        if [n for n in ids if n in self._guarded] != wanted:
            raise InputError("The model would read a part of a message as a control token.")
        return ids

    def _controls_of(self, message: Message) -> re.Pattern[str]:
        return self._in_replies if message["role"] == "assistant" else self._any_control

    def _render(
        self, conversation: list[Message], to_mark: Callable[[Message], re.Pattern[str]]
    ) -> str:
        marked = [
            {key: text if key == "role" else _marked(text, to_mark(x)) for key, text in x.items()}
            for x in conversation
        ]
        try:
            text: str = self._template.render(
                messages=marked, add_generation_prompt=True, tools=None, documents=None
            )
        except InputError:
            raise
        except Exception as error:  # A template is a program, and may fail in any way.
            raise InputError(f"The model's chat template failed on it: {error}") from error
        return text

    def _encode_marked(self, text: str) -> list[int]:
        tokenizer, true_ids = self._aliased
        text = self._any_control.sub(lambda found: _alias(self._controls[found[0]]), text)
        return [true_ids.get(n, n) for n in _ids(tokenizer, text.replace(_MARK, ""))]

    @cached_property
    def _aliased(self) -> tuple[Any, dict[int, int]]:
        """The tokenizer with aliases, and the true id of each token that it numbers anew."""
        definition = json.loads(self._tokenizer.to_str())
        added = definition["added_tokens"]
        for token in added:
            if token["content"] in self._controls:
                token |= {"content": _alias(token["id"]), "normalized": False}
        tokenizer = type(self._tokenizer).from_str(json.dumps(definition))
        return tokenizer, {tokenizer.token_to_id(token["content"]): token["id"] for token in added}


def _ids(tokenizer: Any, text: str) -> list[int]:
    return list(encoded(tokenizer, [text], add_special_tokens=False).ids)


def _any_of(texts: Collection[str]) -> re.Pattern[str]:
    """Matches the longest of `texts` at a place, as a tokenizer does."""
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


def _marked(text: str, pattern: re.Pattern[str]) -> str:
    """`text` with a mark after the first character of each match, overlapping ones too."""
    pieces, start = [], 0
    while found := pattern.search(text, start):
        pieces.append(text[start : found.start() + 1])
        start = found.start() + 1
    return _MARK.join([*pieces, text[start:]])


def _alias(number: int) -> str:
    return f"{_ALIAS}{number}{_ALIAS}"


def _checked(messages: object) -> list[Message]:
    if not (isinstance(messages, list) and messages):
        raise InputError(
            'Expected a list of one or more messages, as in [{"role": "user", "content": "Hi"}].'
        )
    conversation = []
    for position, message in enumerate(messages):
        try:
            conversation.append(_message(message))
        except InputError as error:
            raise with_context(f"Message {position}", error) from None
    return conversation


def _message(given: object) -> Message:
    if not isinstance(given, dict):
        raise InputError(f"Expected an object with a role and a content; got {given!r:.60}.")
    role, content, name = given.get("role"), given.get("content"), given.get("name") or ""
    if not (isinstance(role, str) and role in _ROLES):
        raise InputError(f"Expected a role among {listing(_ROLES)}; got {role!r:.40}.")
    # A client that sends an earlier reply back includes its empty members.
    for key, value in given.items():
        if value and key not in ("role", "content", "name"):
            raise InputError(f"{key!r:.40} is not implemented. A message is a role and its text.")
    if isinstance(content, list):
        content = "".join(map(_text_of, content))
    if not (isinstance(content, str) and isinstance(name, str)):
        raise InputError("Expected its content, and its name if it has one, to be text.")
    if any(reserved in text for reserved in (_MARK, _ALIAS) for text in (content, name)):
        raise InputError("It holds U+FDD0 or U+FDD1, which Unicode says are not characters.")
    return {"role": _ROLES[role], "content": content} | ({"name": name} if name else {})


def _text_of(part: object) -> str:
    kind, text = (part.get("type"), part.get("text")) if isinstance(part, dict) else (None, None)
    if kind != "text" or not isinstance(text, str):
        raise InputError(f"A part of type {kind!r:.40} is not implemented. Only 'text' is.")
    return text
