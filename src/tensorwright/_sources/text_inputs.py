"""From text to a network's tokens, as the repository's own library would prepare it."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorwright._base.errors import InputError, ModelError
from tensorwright._graph import Output
from tensorwright._ops import text as text_ops
from tensorwright._ops.creation import ones_like, placeholder, zeros_like
from tensorwright._sources import tokenizer_files
from tensorwright._sources.architectures.network import TextNetwork, Tokens
from tensorwright._sources.architectures.rotary import check_length
from tensorwright._sources.chat_template import frame_of
from tensorwright._sources.choices import Choices
from tensorwright._sources.repository import Repository, Settings
from tensorwright._sources.workbench import Workbench
from tensorwright.dtypes import Int64, String

_MODULE_FILES = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_STATES, _LOGITS = (
    {"method": "forward", "method_output_name": name} for name in ("last_hidden_state", "logits")
)
_MODALITIES = (
    {"text": _STATES},
    {"text": _LOGITS},
    {"text": _STATES, "message": _STATES | {"format": "flat"}},
)
"""With `message`, sentence-transformers sends each text through the chat template."""


class Text(NamedTuple):
    """Tokenized text. With `windows`, the first axis of the others counts those, and not rows."""

    tokens: Tokens
    prompt_lengths: Output[Int64]
    windows: text_ops.Windows | None
    has_class_token: bool


def read_text(
    repository: Repository,
    network: TextNetwork,
    bench: Workbench,
    choices: Choices,
    names: Sequence[str],
    *,
    window: int | None = None,
    in_windows: bool = False,
) -> Text:
    """Make an input for each of `names`, and tokenize them together.

    The results are `in_windows` on request, even where each text gets only one. `window` is the
    size that the task prefers, if that is less than the model's limit.
    """
    files, module = tokenizer_files.read(repository), _module_settings(repository)
    if module.get("do_lower_case"):
        files.lower_case_first()
    limit = token_limit(network, choices.max_length, files.max_length, module.get("max_seq_length"))
    module.refuse_others("unpad_inputs")
    strings = [placeholder(String, ["n"], name) for name in names]
    default, prompts = _prompts(repository, choices)
    is_message, strips = "message" in module.get("modality_config", ()), False
    if is_message:
        if len(names) > 1:
            raise module.refusal("modality_config")
        beginnings, ending, strips = frame_of(repository, files, {default, *prompts.values()})
        default, prompts = beginnings[default], {k: beginnings[x] for k, x in prompts.items()}
        files.end_with(ending)
    attributes: dict[str, object] = {
        "tokenizer": files.text(),
        "pad_id": files.pad_id(),
        "max_length": limit,
        "long_text": choices.long_text,
        "padded_length": network.padded_length,
        "prompt": default or None,
        "allow_empty": 0,
        "strip": int(strips) or None,
    }
    if len(names) == 2:
        bench.note(names[0], broadcasts=True)
    if prompts and choices.task == "embedding":
        strings.append(bench.setting("prompt_name", ""))
        bench.note("prompt_name", categories=list(prompts))
        attributes |= {"prompt_names": list(prompts), "prompts": list(prompts.values())}
    windows = None
    if in_windows or choices.long_text == "windows":
        size = min(window, limit) if window and not choices.max_length else limit
        overlap = min(size // (2 if window else 4), 128)
        _, unknown_id = files.special_tokens.get("unk", (None, None))
        attributes |= {"window": size, "overlap": overlap, "unknown_id": unknown_id}
        (ids, mask, type_ids, prompt_lengths), windows = text_ops.tokenize_windows(
            strings, attributes
        )
    else:
        ids, mask, type_ids, prompt_lengths = text_ops.tokenize(strings, attributes, 4)
    for name, value in zip(text_ops.RESULTS, (ids, mask, type_ids), strict=True):
        bench.named(name, value)
    if network.padded_length and not _gives_mask(repository):
        mask = ones_like(mask)
    if is_message:  # There a prompt is a system message, which pooling always reads.
        prompt_lengths = zeros_like(prompt_lengths)
    tokens = Tokens(ids, mask, type_ids if files.gives_type_ids else None)
    return Text(tokens, prompt_lengths, windows, "cls" in files.special_tokens)


def _gives_mask(repository: Repository) -> bool:
    """SigLIP's tokenizer gives none, since the network was trained to attend to the padding."""
    names = repository.settings("tokenizer_config.json").get("model_input_names")
    return names is None or "attention_mask" in names


def _module_settings(repository: Repository) -> Settings:
    """What sentence-transformers states about its first module."""
    file = next((name for name in _MODULE_FILES if name in repository.names), _MODULE_FILES[0])
    module = repository.settings(file)
    module.one_of("transformer_task", "feature-extraction", "sequence-classification", "fill-mask")
    module.one_of("modality_config", *_MODALITIES)
    module.one_of("module_output_name", "token_embeddings", "scores")
    return module


def _prompts(repository: Repository, choices: Choices) -> tuple[str, dict[str, str]]:
    """What goes before a text by default, and what goes before it under each name."""
    settings = repository.settings("config_sentence_transformers.json")
    prompts = {name: text or "" for name, text in settings.get("prompts", {}).items()}
    prompts |= choices.prompts or {}
    name = settings.one_of("default_prompt_name", None, *prompts)
    return prompts[name] if name else "", prompts


def token_limit(
    network: TextNetwork, asked: int | None, of_tokenizer: int | None, of_module: int | None = None
) -> int:
    """The most tokens that are read at once."""
    most = network.padded_length or (None if network.extrapolates else network.longest)
    if asked and most and asked > most:
        raise InputError(f"max_length is {asked}, but the model takes {most} tokens at most.")
    stated = (of_module, most) if of_module else (of_tokenizer, most, network.longest)
    if not (asked or any(stated)):
        raise ModelError(
            "It does not state how many tokens it takes. Give max_length (--max-length)."
        )
    limit = asked or min(filter(None, stated))
    check_length(network.config, limit)
    return limit
