"""A repository's tokenizer as transformers loads it, in the format of `tokenizer.json`."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from tensorwright._base.errors import ModelError
from tensorwright._sources.choices import NO_LIMIT
from tensorwright._sources.repository import Repository, Settings
from tensorwright._sources.tokenizer_classes import (
    CLASSES,
    GIVE_TYPE_IDS,
    Definition,
    Parts,
    TokenizerClass,
)

_GENERIC = "PreTrained"
"""The class that takes `tokenizer.json` as it is."""
_ALWAYS = {"modernbert": _GENERIC, "qwen2": "Qwen2"}
"""For these families, transformers overrules the class that a repository names."""
_USUAL = {"gemma3_text": "Gemma", "nomic_bert": "Bert", "qwen3": "Qwen2"}
"""A family's class, where that does not have the family's own name."""


@dataclass
class TokenizerFiles:
    definition: Definition
    max_length: int | None = None
    """The limit that `tokenizer_config.json` states."""
    gives_type_ids: bool = True
    special_tokens: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The text and the id of the token in each role, such as `"pad"`."""

    def lower_case_first(self) -> None:
        """Have the tokenizer lower-case each text before anything else."""
        steps = [{"type": "Lowercase"}, *filter(None, [self.definition.get("normalizer")])]
        self.definition["normalizer"] = {"type": "Sequence", "normalizers": steps}

    def end_with(self, ids: list[int]) -> None:
        """Have the tokenizer put these after each text, even one that is cut, and nothing else."""
        text = {"Sequence": {"id": "A", "type_id": 0}}
        end = {"SpecialToken": {"id": "end", "type_id": 0}}
        self.definition["post_processor"] = {
            "type": "TemplateProcessing",
            "single": [text, end],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}, end],
            "special_tokens": {"end": {"id": "end", "ids": ids, "tokens": [""] * len(ids)}},
        }

    def template_variables(self) -> dict[str, str]:
        """The special tokens, by the names that a chat template knows them by."""
        return {f"{role}_token": text for role, (text, _) in self.special_tokens.items()}

    def text(self) -> str:
        """The definition as the op takes it, which pads and cuts by itself."""
        stored = self.definition | {"padding": None, "truncation": None}
        return json.dumps(stored, ensure_ascii=False, separators=(",", ":"))

    def pad_id(self) -> int:
        """The id of the padding token, or 0 where there is none. The mask hides it either way."""
        if "pad" in self.special_tokens:
            return self.special_tokens["pad"][1]
        ids = {token["content"]: token["id"] for token in self.definition.get("added_tokens") or ()}
        otherwise = (self.definition.get("padding") or {}).get("pad_id", 0)
        return int(ids.get("[PAD]", ids.get("<pad>", otherwise)))


def read(repository: Repository) -> TokenizerFiles:
    """The definition, with all that the files beside it say."""
    settings = repository.settings("tokenizer_config.json")
    settings.one_of("truncation_side", "right")
    settings.refuse("split_special_tokens", "fix_mistral_regex")
    name = _class_name(settings, repository.settings("config.json"))
    known = CLASSES.get(name)
    if "tokenizer.json" in repository.names:
        definition = checked(repository.json("tokenizer.json"))
    else:
        settings.refuse("add_bos_token", "add_eos_token")
        definition = _from_vocabulary(repository, known)
    known = known if known and _can_rebuild(name, definition) else None
    special = _add_tokens(definition, repository, settings, known)
    if known:
        steps = known.steps(Parts(settings, definition, special))
        definition |= steps | {"model": definition["model"] | steps["model"]}
    gives_types = CLASSES[name].gives_type_ids if name in CLASSES else name in GIVE_TYPE_IDS
    if "model_input_names" in settings:
        gives_types = "token_type_ids" in settings["model_input_names"]
    length = settings.get("model_max_length", settings.get("max_len", NO_LIMIT))
    return TokenizerFiles(
        definition, int(length) if length < NO_LIMIT else None, gives_types, special
    )


def checked(definition: object) -> Definition:
    """What `tokenizer.json` holds, if it has the outline of a definition."""
    if not (isinstance(definition, dict) and isinstance(definition.get("model"), dict)):
        raise ModelError("It is not in the format of tokenizer.json, since it has no model.")
    if (definition.get("truncation") or {}).get("direction", "Right").lower() != "right":
        raise ModelError(
            "The tokenizer truncates on the left, which Tensorwright does not implement."
        )
    return definition


def _class_name(settings: Settings, config: Settings) -> str:
    family = str(config.get("model_type"))
    stated = settings.get("tokenizer_class", config.get("tokenizer_class"))
    if family in _ALWAYS or stated:
        return _ALWAYS.get(family) or re.sub(r"Tokenizer(Fast)?$", "", stated)
    by_family = {name.lower(): name for name in (*CLASSES, *GIVE_TYPE_IDS) if name != "Llama"}
    return _USUAL.get(family) or by_family.get(family.replace("-", ""), _GENERIC)


def _can_rebuild(name: str, definition: Definition) -> bool:
    """Whether the stored vocabulary is of the kind that a class's steps are for."""
    model = definition["model"]  # Old files state no type.
    kind = "Unigram" if isinstance(model.get("vocab"), list) else "WordPiece"
    kind = model.get("type", "BPE" if "merges" in model else kind)
    is_bytes = "ByteLevel" in json.dumps([definition.get(x) for x in ("pre_tokenizer", "decoder")])
    return bool(kind == CLASSES[name].model) and not (name == "Llama" and is_bytes)


def _add_tokens(
    definition: Definition, repository: Repository, settings: Settings, known: TokenizerClass | None
) -> dict[str, tuple[str, int]]:
    """List every token that is matched whole, and return those that have a role."""
    roles, unnamed = _special_tokens(repository, settings, known)
    special = {token["content"]: token for token in (*unnamed, *roles.values())}
    listed = [*(definition.get("added_tokens") or ())]
    if "added_tokens_decoder" in settings:
        listed += [x | {"id": int(at)} for at, x in settings["added_tokens_decoder"].items()]
    elif "added_tokens.json" in repository.names:
        extra = repository.json("added_tokens.json").items()
        listed[:0] = [{"content": x, "id": at, "special": x in special} for x, at in extra]
    by_text = {token["content"]: token for token in listed}
    tokens = sorted(by_text.values(), key=lambda token: token["id"])
    tokens += [x | {"special": True} for text, x in special.items() if text not in by_text]
    vocabulary = definition["model"].get("vocab", {})
    if isinstance(vocabulary, list):
        vocabulary = {piece: at for at, (piece, _) in enumerate(vocabulary)}
    # The tokenizers library gives a new token the next free id, whichever one is stated.
    new = [token["content"] for token in tokens if token["content"] not in vocabulary]
    ids = vocabulary | {text: at for at, text in enumerate(new, len(vocabulary))}
    definition["added_tokens"] = [_added_token(token, ids[token["content"]]) for token in tokens]
    return {role: (token["content"], ids[token["content"]]) for role, token in roles.items()}


def _special_tokens(
    repository: Repository, settings: Settings, known: TokenizerClass | None
) -> tuple[dict[str, Definition], list[Definition]]:
    """The special tokens that have a role, and those that are only listed."""
    stated = {
        f"{role}_token": text for role, text in (known.special_tokens if known else {}).items()
    }
    stated |= settings.items()
    if "added_tokens_decoder" not in settings:
        stated |= repository.settings("special_tokens_map.json").items()
    listed: Any = (
        stated.get("extra_special_tokens") or stated.get("additional_special_tokens") or ()
    )

    def described(token: str | Definition) -> Definition:
        return {"content": token} if isinstance(token, str) else token

    roles = {
        key.removesuffix("_token"): described(token)
        for key, token in stated.items()
        if key.endswith("_token") and token and isinstance(token, str | dict)
    }
    return roles, [*map(described, listed.values() if isinstance(listed, dict) else listed)]


def _added_token(token: Definition, number: int) -> Definition:
    flags = {key: bool(token.get(key)) for key in ("single_word", "lstrip", "rstrip", "special")}
    normalized = token.get("normalized", not flags["special"])
    return {"id": number, "content": token["content"], "normalized": normalized, **flags}


def _from_vocabulary(repository: Repository, known: TokenizerClass | None) -> Definition:
    """Older repositories have only a vocabulary, whose meaning the tokenizer's class gives."""
    model: Definition = {"type": known and known.model}
    if model["type"] == "WordPiece" and "vocab.txt" in repository.names:
        model["vocab"] = {word: at for at, word in enumerate(_lines(repository, "vocab.txt"))}
    elif model["type"] == "BPE" and "merges.txt" in repository.names:
        merges = [x for x in _lines(repository, "merges.txt") if x and not x.startswith("#version")]
        model |= {"vocab": repository.json("vocab.json"), "merges": merges}
    else:
        raise ModelError(
            "It has no tokenizer.json. In a folder that holds its files, transformers writes one "
            "with AutoTokenizer.from_pretrained(folder).save_pretrained(folder)."
        )
    return {"version": "1.0", "decoder": None, "model": model}


def _lines(repository: Repository, name: str) -> list[str]:
    try:
        text = str(repository.read(name), "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"{name} is not UTF-8: {error}.") from None
    # `splitlines` would also split at characters that are tokens.
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")
