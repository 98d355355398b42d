"""The tokenizer classes of transformers, in the format of `tokenizer.json`.

Such a class takes only the vocabulary from that file. The steps around it come from its own code,
under the options in `tokenizer_config.json`, so the file alone can give other tokens.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from tensorwright._sources.repository import Settings

Definition: TypeAlias = dict[str, Any]


class Parts(NamedTuple):
    """What a class builds its steps from."""

    settings: Settings
    stored: Definition
    special: Mapping[str, tuple[str, int]]
    """The text and the id of the token in each role, such as `"cls"`."""


class TokenizerClass(NamedTuple):
    model: str
    special_tokens: Mapping[str, str]
    steps: Callable[[Parts], Definition]
    """The entries that replace the stored ones. Those of `"model"` are added to it."""
    gives_type_ids: bool = False


def _sequence(kind: str, *steps: object) -> Definition:
    return {"type": "Sequence", kind: [step for step in steps if step]}


def _replace(pattern: str, content: str) -> Definition:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _split(pattern: str, behavior: str, *, invert: bool = False) -> Definition:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def _byte_level(add_prefix_space: bool, *, use_regex: bool = True) -> Definition:
    options = {"add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}
    return {"type": "ByteLevel", **options}


def _metaspace(scheme: str, *, split: bool = True) -> Definition:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def _precompiled(parts: Parts) -> Definition | None:
    """SentencePiece's table of replacements, which is the one stored step that is kept."""
    normalizer = parts.stored.get("normalizer") or {}
    steps = normalizer.get("normalizers", [normalizer])
    return next((step for step in steps if step.get("type") == "Precompiled"), None)


def _bert_ends(parts: Parts) -> Definition:
    return {"type": "BertProcessing", "cls": parts.special["cls"], "sep": parts.special["sep"]}


def _roberta_ends(parts: Parts, first: str, last: str, *, trim: bool, space: bool) -> Definition:
    ends = {"cls": parts.special[first], "sep": parts.special[last]}
    return {"type": "RobertaProcessing", **ends, "trim_offsets": trim, "add_prefix_space": space}


def _byte_pairs(**options: object) -> Definition:
    off = dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False)
    unset = dict.fromkeys(("dropout", "unk_token", "continuing_subword_prefix"))
    return {**off, **unset, "end_of_word_suffix": None, **options}


def _bert(parts: Parts) -> Definition:
    settings = parts.settings
    settings.one_of("do_basic_tokenize", True)
    settings.one_of("never_split", None, [])
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _bert_ends(parts),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "unk_token": parts.special["unk"][0],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }


def _mpnet(parts: Parts) -> Definition:
    ends = _roberta_ends(parts, "cls", "sep", trim=True, space=False)
    return _bert(parts) | {"post_processor": ends}


def _gpt2(parts: Parts) -> Definition:
    spaced = _byte_level(parts.settings.get("add_prefix_space", False))
    return {"normalizer": None, "pre_tokenizer": spaced, "decoder": spaced, "model": _byte_pairs()}


def _roberta(parts: Parts) -> Definition:
    trim, space = parts.settings.get("trim_offsets", True), parts.settings.get("add_prefix_space")
    ends = _roberta_ends(parts, "cls", "sep", trim=trim, space=bool(space))
    return _gpt2(parts) | {"post_processor": ends}


def _xlm_roberta(parts: Parts) -> Definition:
    spaces = _metaspace("always" if parts.settings.get("add_prefix_space", True) else "never")
    return {
        "normalizer": _precompiled(parts),
        "pre_tokenizer": _sequence("pretokenizers", {"type": "WhitespaceSplit"}, spaces),
        "post_processor": _roberta_ends(parts, "bos", "eos", trim=False, space=False),
        "model": {"unk_id": parts.special["unk"][1], "byte_fallback": False},
    }


def _t5(parts: Parts) -> Definition:
    end, end_id = parts.special["eos"]
    first, second = (
        [{"Sequence": {"id": text, "type_id": 0}}, {"SpecialToken": {"id": end, "type_id": 0}}]
        for text in "AB"
    )
    spaces = _metaspace("always")
    return {
        "normalizer": _precompiled(parts),
        "pre_tokenizer": _sequence("pretokenizers", {"type": "WhitespaceSplit"}, spaces),
        "post_processor": {
            "type": "TemplateProcessing",
            "single": first,
            "pair": first + second,
            "special_tokens": {end: {"id": end, "ids": [end_id], "tokens": [end]}},
        },
        "decoder": spaces,
        "model": {"unk_id": 2, "byte_fallback": False},
    }


def _deberta(parts: Parts) -> Definition:
    settings, strip = parts.settings, {"type": "Strip", "strip_left": False, "strip_right": True}
    if table := _precompiled(parts):
        cleaning = [table, strip, _replace(" {2,}", " ")]
    else:
        cleaning = [_replace(r"\s{2,}|[\n\r\t]", " "), {"type": "NFC"}, strip]
    lower = settings.get("do_lower_case") and {"type": "Lowercase"}
    marks = settings.get("split_by_punct") and {"type": "Punctuation", "behavior": "Isolated"}
    spaces = _metaspace("always" if settings.get("add_prefix_space", True) else "first")
    return {
        "normalizer": _sequence("normalizers", lower, *cleaning),
        "pre_tokenizer": _sequence("pretokenizers", marks, spaces),
        "post_processor": _bert_ends(parts),
        "model": {"unk_id": parts.special["unk"][1], "byte_fallback": False},
    }


def _llama(parts: Parts) -> Definition:
    scheme = "always" if parts.settings.get("legacy") else "first"
    scheme = scheme if parts.settings.get("add_prefix_space", True) else "never"
    return {
        "normalizer": None,
        "pre_tokenizer": _metaspace(scheme, split=False),
        "model": _byte_pairs(fuse_unk=True, byte_fallback=True),
    }


def _qwen2(parts: Parts) -> Definition:
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    spaced = _byte_level(parts.settings.get("add_prefix_space", False), use_regex=False)
    return {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": _sequence("pretokenizers", _split(words, "Isolated"), spaced),
        "decoder": spaced,
        "model": _byte_pairs(),
    }


def _gemma(parts: Parts) -> Definition:
    return {
        "normalizer": _replace(" ", "▁"),
        "pre_tokenizer": _split(" ", "MergedWithPrevious"),
        "model": _byte_pairs(fuse_unk=True, byte_fallback=True, unk_token=parts.special["unk"][0]),
    }


def _clip(parts: Parts) -> Definition:
    words = (
        r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
    )
    cleaning = {"type": "NFC"}, _replace(r"\s+", " "), {"type": "Lowercase"}
    kept = _split(words, "Removed", invert=True)
    return {
        "normalizer": _sequence("normalizers", *cleaning),
        "pre_tokenizer": _sequence("pretokenizers", kept, _byte_level(False)),
        "post_processor": _roberta_ends(parts, "bos", "eos", trim=False, space=False),
        "model": _byte_pairs(end_of_word_suffix="</w>", unk_token=parts.special["unk"][0]),
    }


def _siglip(parts: Parts) -> Definition:
    """It drops all of ASCII's punctuation, of which the stored steps keep some."""
    steps = (
        parts.settings.get("do_lower_case", True) and {"type": "Lowercase"},
        _replace(r"[!-/:-@\[-`{-~]", ""),
        _replace(r"[\s▁]+", " "),
        _precompiled(parts),
        _replace(" {2,}", " "),
        {"type": "Strip", "strip_left": True, "strip_right": True},
    )
    return {"normalizer": _sequence("normalizers", *steps), "model": {}}


_BERT = {role: f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_ROBERTA = _LLAMA | {"sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}
_GEMMA = {role: f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")}
_END = "<|endoftext|>"
_QWEN = dict.fromkeys(("eos", "unk", "pad"), _END)

CLASSES = {
    "Bert": TokenizerClass("WordPiece", _BERT, _bert, gives_type_ids=True),
    "Camembert": TokenizerClass("Unigram", _ROBERTA, _xlm_roberta),
    "CLIP": TokenizerClass("BPE", _QWEN | {"bos": "<|startoftext|>"}, _clip),
    "DebertaV2": TokenizerClass("Unigram", _BERT, _deberta, gives_type_ids=True),
    "DistilBert": TokenizerClass("WordPiece", _BERT, _bert),
    "Gemma": TokenizerClass("BPE", _GEMMA, _gemma),
    "GPT2": TokenizerClass("BPE", dict.fromkeys(("bos", "eos", "unk"), _END), _gpt2),
    "Llama": TokenizerClass("BPE", _LLAMA, _llama),
    "MPNet": TokenizerClass("WordPiece", _ROBERTA | {"unk": "[UNK]"}, _mpnet),
    "Qwen2": TokenizerClass("BPE", _QWEN, _qwen2),
    "Roberta": TokenizerClass("BPE", _ROBERTA, _roberta),
    "Siglip": TokenizerClass("Unigram", {"eos": "</s>", "unk": "<unk>", "pad": "</s>"}, _siglip),
    "T5": TokenizerClass("Unigram", {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"}, _t5),
    "XLMRoberta": TokenizerClass("Unigram", _ROBERTA, _xlm_roberta),
}
"""By their names, without `Tokenizer` or `TokenizerFast`."""
CLASSES |= dict.fromkeys(("Electra", "MobileBert", "SqueezeBert"), CLASSES["Bert"])
CLASSES |= dict.fromkeys(("Bart", "Longformer"), CLASSES["Roberta"])

GIVE_TYPE_IDS = {"ConvBert", "Deberta", "FNet", "Funnel", "LayoutLM", "RoFormer", "XLNet"}
"""The other classes that tell a network which text of a pair each token is from."""
