"""A repository's chat template, and what it puts around a single message."""

from collections.abc import Iterable
from typing import NamedTuple

from tensorwright._base.errors import ModelError
from tensorwright._base.extras import require_tokenizers
from tensorwright._base.templates import compile_chat_template
from tensorwright._sources.repository import Repository
from tensorwright._sources.tokenizer_files import TokenizerFiles

_FILE = "chat_template.jinja"
_MARK = "\ufdd0"
"""It stands for a text. No template holds it, since it is not a character."""


def read_chat_template(repository: Repository) -> str | None:
    if _FILE in repository.names:
        return str(repository.read(_FILE), "utf-8-sig")
    stated = repository.settings("tokenizer_config.json").get("chat_template")
    if isinstance(stated, list):
        return next((x["template"] for x in stated if x["name"] == "default"), None)
    return str(stated) if stated else None


class Frame(NamedTuple):
    """What a template does with a user's text."""

    beginnings: dict[str, str]
    """What it puts first, for each system message. The empty one stands for none."""
    ending: list[int]
    strips: bool


def frame_of(repository: Repository, files: TokenizerFiles, systems: Iterable[str]) -> Frame:
    """The frame around a user's message, where the template does no more than frame it."""
    if (source := read_chat_template(repository)) is None:
        raise ModelError("Its texts go through a chat template, and it has none.")
    template = compile_chat_template(source, files.template_variables())

    def rendered(system: str, text: str) -> str:
        first = [{"role": "system", "content": system}] if system else []
        try:
            return str(template.render(messages=[*first, {"role": "user", "content": text}]))
        except Exception as error:  # A template is a program, and may fail in any way.
            raise ModelError(f"Its chat template fails on a single message: {error}") from error

    library = require_tokenizers()
    try:
        tokenizer = library.Tokenizer.from_str(files.text())
    except Exception as error:  # The library raises plain exceptions.
        raise ModelError(f"Its tokenizer cannot be read: {error}") from error

    def ids(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False).ids)

    beginnings = {system: rendered(system, _MARK).partition(_MARK)[0] for system in systems}
    ending = ids(rendered("", _MARK).partition(_MARK)[2])
    strips = rendered("", f" {_MARK} ") == rendered("", _MARK)
    for system, beginning in beginnings.items():
        for text in ("A text.", " Two <b>lines</b>\nof it \n"):
            framed = ids(beginning + (text.strip() if strips else text)) + ending
            if framed != ids(rendered(system, text)):
                raise ModelError(
                    "Its texts go through a chat template that does more than surround them, "
                    "which Tensorwright does not implement."
                )
    return Frame(beginnings, ending, strips)
