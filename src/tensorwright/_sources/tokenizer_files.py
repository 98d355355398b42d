"""A repository's tokenizer, as one definition in the format of `tokenizer.json`."""

from typing import Any, TypeAlias

from tensorwright._base.errors import ModelError
from tensorwright._sources.repository import Repository, Settings

Definition: TypeAlias = dict[str, Any]

_ROLES = ("unk", "cls", "sep", "pad", "mask")
_BERT_TOKENS = dict(zip(_ROLES, ("[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"), strict=True))
_ROBERTA_TOKENS = dict(zip(_ROLES, ("<unk>", "<s>", "</s>", "<pad>", "<mask>"), strict=True))
_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_definition(repository: Repository, settings: Settings) -> Definition:
    """The definition, with what `tokenizer_config.json` says over it, as transformers has it."""
    settings.one_of("truncation_side", "right")
    settings.one_of("split_special_tokens", False)
    settings.one_of("do_basic_tokenize", True)
    settings.one_of("never_split", None, [])
    if "tokenizer.json" in repository.names:
        definition = checked(repository.json("tokenizer.json"))
    else:
        definition = _from_vocabulary(repository, settings)
    if _kind(definition.get("normalizer")) == "BertNormalizer" and not _is_generic(settings):
        stated = {name: settings[key] for key, name in _BERT_OPTIONS.items() if key in settings}
        definition["normalizer"] |= stated
    if _kind(definition.get("pre_tokenizer")) == "ByteLevel" and "add_prefix_space" in settings:
        definition["pre_tokenizer"]["add_prefix_space"] = settings["add_prefix_space"]
    return definition


def checked(definition: object) -> Definition:
    """What `tokenizer.json` holds, if it has the outline of a definition."""
    if not (isinstance(definition, dict) and isinstance(definition.get("model"), dict)):
        raise ModelError("It is not in the format of tokenizer.json, since it has no model.")
    if (definition.get("truncation") or {}).get("direction", "Right").lower() != "right":
        raise ModelError(
            "The tokenizer truncates on the left, which Tensorwright does not implement."
        )
    return definition


def lower_case_first(definition: Definition) -> None:
    """Have the tokenizer lower-case each text before anything else."""
    steps = [{"type": "Lowercase"}, *filter(None, [definition.get("normalizer")])]
    definition["normalizer"] = {"type": "Sequence", "normalizers": steps}


def pad_id(definition: Definition, settings: Settings) -> int:
    """The id of the padding token, or 0 where there is none. The mask hides it either way."""
    ids = {token["content"]: token["id"] for token in definition.get("added_tokens") or ()}
    stated = _content(settings.get("pad_token")), _BERT_TOKENS["pad"], _ROBERTA_TOKENS["pad"]
    otherwise = (definition.get("padding") or {}).get("pad_id", 0)
    return int(next((ids[token] for token in stated if token in ids), otherwise))


def _kind(component: Any) -> str | None:
    return component.get("type") if isinstance(component, dict) else None


def _is_generic(settings: Settings) -> bool:
    """These classes take `tokenizer.json` as it is."""
    return settings.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend")


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _from_vocabulary(repository: Repository, settings: Settings) -> Definition:
    """Older repositories have only a vocabulary, whose meaning the tokenizer's class gives."""
    family = settings.get("tokenizer_class") or repository.settings("config.json").get("model_type")
    family = str(family).lower().removesuffix("fast").removesuffix("tokenizer")
    is_bert = family in ("bert", "distilbert", "electra") and "vocab.txt" in repository.names
    if not (is_bert or (family == "roberta" and "merges.txt" in repository.names)):
        raise ModelError(
            "It has no tokenizer.json. transformers writes one with "
            "AutoTokenizer.from_pretrained(source).save_pretrained(folder)."
        )
    named = repository.settings("special_tokens_map.json")
    special = {
        role: _content(settings.get(f"{role}_token", named.get(f"{role}_token", usual)))
        for role, usual in (_BERT_TOKENS if is_bert else _ROBERTA_TOKENS).items()
    }
    if is_bert:
        vocabulary = {word: at for at, word in enumerate(_lines(repository, "vocab.txt"))}
    else:
        vocabulary = repository.json("vocab.json")
    if missing := [token for token in special.values() if token not in vocabulary]:
        raise ModelError(f"The vocabulary lacks the special token {missing[0]!r}.")
    ends = {role: [special[role], vocabulary[special[role]]] for role in ("cls", "sep")}
    if is_bert:
        parts = _word_pieces(vocabulary, special["unk"], ends)
    else:
        merges = [x for x in _lines(repository, "merges.txt") if x and not x.startswith("#version")]
        parts = _byte_pairs(vocabulary, merges, ends)
    added = {vocabulary[token]: {"content": token, "special": True} for token in special.values()}
    if "added_tokens.json" in repository.names:
        extra = repository.json("added_tokens.json").items()
        added = {at: {"content": token, "special": False} for token, at in extra} | added
    added |= {int(at): token for at, token in settings.get("added_tokens_decoder", {}).items()}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
    tokens = [
        {"id": at, **flags, "normalized": not token["special"], **token}
        for at, token in sorted(added.items())
    ]
    return {"version": "1.0", "added_tokens": tokens, "decoder": None, **parts}


def _lines(repository: Repository, name: str) -> list[str]:
    try:
        text = str(repository.read(name), "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"{name} is not UTF-8: {error}.") from None
    # `splitlines` would also split at characters that are tokens.
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def _word_pieces(vocabulary: dict[str, int], unknown: str, ends: Definition) -> Definition:
    cleaning = dict.fromkeys(("clean_text", "handle_chinese_chars", "lowercase"), True)
    return {
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **cleaning},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", **ends},
        "model": {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }


def _byte_pairs(vocabulary: dict[str, int], merges: list[str], ends: Definition) -> Definition:
    spaces = {"add_prefix_space": False, "trim_offsets": True}
    return {
        "normalizer": None,
        "pre_tokenizer": {"type": "ByteLevel", **spaces},
        "post_processor": {"type": "RobertaProcessing", **ends, **spaces},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }
