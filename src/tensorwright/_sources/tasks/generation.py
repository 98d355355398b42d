"""Generation: the text that follows a prompt, under the repository's generation settings."""

import json
from typing import Any

import numpy as np

import tensorwright as tw
from tensorwright._base.errors import InputError
from tensorwright._ops import text as text_ops
from tensorwright._sources import tokenizer_files
from tensorwright._sources.chat_template import read_chat_template
from tensorwright._sources.repository import Repository, Settings
from tensorwright._sources.tasks.assembly import Assembly, Outputs
from tensorwright._sources.text_inputs import token_limit
from tensorwright.dtypes import Int64, String

_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences"), 1),
    **dict.fromkeys(("typical_p", "encoder_repetition_penalty", "guidance_scale"), 1),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "encoder_no_repeat_ngram_size"), 0),
}
"""Settings that are not implemented, with the value at which each does nothing."""
_UNIMPLEMENTED = (
    *("bad_words_ids", "force_words_ids", "constraints", "sequence_bias", "penalty_alpha"),
    *("forced_bos_token_id", "forced_eos_token_id", "forced_decoder_ids", "dola_layers", "top_h"),
    *("exponential_decay_length_penalty", "watermarking_config", "token_healing", "max_time"),
    *("stop_strings", "remove_invalid_values"),
)
_WHOLE = ("top_k", "no_repeat_ngram_size", "min_length", "min_new_tokens", "max_length")
_FRACTIONAL = ("repetition_penalty", "min_p")
_LISTS = ("eos_token_id", "suppress_tokens", "begin_suppress_tokens")


def build(assembly: Assembly) -> Outputs:
    repository, bench, network = assembly.repository, assembly.bench, assembly.text_network
    if assembly.choices.long_text not in (None, "refuse"):
        raise InputError("A prompt that is too long is always refused, so long_text cannot apply.")
    settings, files = _settings(repository, assembly.config), tokenizer_files.read(repository)
    of_tokenizer = None if network.longest else files.max_length
    context = token_limit(network, assembly.choices.max_length, of_tokenizer)
    attributes = _rules(settings) | {"tokenizer": files.text(), "context": context}
    cleans_up = repository.settings("tokenizer_config.json").get("clean_up_tokenization_spaces")
    if cleans_up and "merges" not in files.definition["model"]:  # transformers ignores it for BPE.
        attributes["clean_up_tokenization_spaces"] = 1
    bench.network("step", network.step(tw.placeholder(Int64, ["n", "tokens"], "ids")).outputs())
    cross = network.encode(tw.placeholder(Int64, ["n", "frames"], "ids"))
    if cross is not None:
        bench.network("encoder", {"cross": cross})
        attributes["decoder_start_token_id"] = settings.get(
            "decoder_start_token_id", assembly.config.get("decoder_start_token_id", 0)
        )
    if template := read_chat_template(repository):
        names = files.template_variables()
        attributes |= {"chat_template": template, "special_tokens": json.dumps(names)}
        texts = [bench.optional("prompt", ""), bench.optional("messages", "")]
    else:
        texts = [tw.placeholder(String, ["n"], "prompt")]
    defaults: dict[str, np.generic] = {
        "max_tokens": np.int64(settings.get("max_new_tokens", -1)),
        "temperature": np.float32(
            settings.get("temperature", 1) if settings.get("do_sample") else 0
        ),
        "top_p": np.float32(settings.get("top_p", 1)),
        "seed": np.int64(0),
    }
    options = [bench.setting(name, default) for name, default in defaults.items()]
    text, reason = text_ops.generate([*texts, *options], attributes)
    return {"text": text, "finish_reason": reason}


def _settings(repository: Repository, config: Settings) -> Settings:
    """Older repositories keep their generation settings among the network's."""
    if "generation_config.json" in repository.names:
        return repository.settings("generation_config.json")
    return config


def _rules(settings: Settings) -> dict[str, object]:
    """The settings that are the same for every row, as the operator's attributes."""
    for key, neutral in _NEUTRAL.items():
        settings.one_of(key, neutral)
    settings.refuse(*_UNIMPLEMENTED)
    rules: dict[str, object] = {key: int(settings[key]) for key in _WHOLE if key in settings}
    if rules.get("max_length") == 20:  # transformers 4 wrote its own default into many files.
        del rules["max_length"]
    if "min_new_tokens" in rules:  # It overrules the other.
        rules.pop("min_length", None)
    rules |= {key: float(settings[key]) for key in _FRACTIONAL if key in settings}
    lists = {key: np.ravel(settings.get(key, [])).tolist() for key in _LISTS}
    return rules | {key: [*map(int, ids)] for key, ids in lists.items() if ids}
