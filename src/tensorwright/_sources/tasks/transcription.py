"""Transcription: the words of a recording, its language, and the time of each segment."""

from typing import Any

import tensorwright as tw
from tensorwright._base.errors import InputError, ModelError
from tensorwright._base.languages import language_code
from tensorwright._ops.text import host_call
from tensorwright._primitives.spec import Spec
from tensorwright._sources import tokenizer_files
from tensorwright._sources.architectures.spectrogram import log_mel
from tensorwright._sources.architectures.whisper import Whisper
from tensorwright._sources.repository import Repository, Settings
from tensorwright._sources.tasks.assembly import Assembly, Outputs
from tensorwright.dtypes import Float32, Int64, String

_EACH, _LISTS = ("n",), ("n", "longest")
_OUTPUTS = {
    "text": Spec(String, _EACH),
    "detected_language": Spec(String, _EACH),
    "start": Spec(Float32, _LISTS),
    "end": Spec(Float32, _LISTS),
    "segment": Spec(String, _LISTS),
    "count": Spec(Int64, _EACH),
}
_NO_SPEECH = 0.8
"""At OpenAI's 0.6, the small models lose short phrases."""
_NEUTRAL = ("num_beams", "num_beam_groups", "num_return_sequences", "repetition_penalty")
_OF_PROMPTS = ("is_multilingual", "lang_to_id", "task_to_id", "language", "task")
_WITHOUT_EFFECT = (
    *("alignment_heads", "bos_token_id", "pad_token_id", "prev_sot_token_id", "use_cache"),
    *("return_timestamps", "transformers_version", "compression_ratio_threshold", "use_scan"),
    *("top_k", "top_p", "typical_p", "length_penalty", "cache_implementation"),
    *("assistant_confidence_threshold", "assistant_lookbehind", "target_lookbehind"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule"),
)
"""On greedy decoding with times."""
_HARMLESS = (
    *("feature_extractor_type", "processor_class", "return_attention_mask"),
    *("mel_filters", "n_samples", "nb_max_frames"),  # transformers computes these anew.
)


def build(assembly: Assembly) -> Outputs:
    network, bench, choices = assembly.network, assembly.bench, assembly.choices
    if not isinstance(network, Whisper):
        raise ModelError("Only Whisper models transcribe.")
    if choices.max_length or choices.long_text:
        raise InputError("max_length and long_text apply to text, and the model takes sound.")
    rate, window, hop, bands = _sound_settings(assembly.repository, network.frames)
    samples = tw.placeholder(Float32, ["n", (network.frames - 1) * hop + window], "samples")
    bench.network("spectrogram", {"features": log_mel(samples, rate, window, hop, bands)})
    features = tw.placeholder(Float32, ["n", bands, network.frames], "features")
    bench.network("encoder", {"cross": network.listen(features)})
    ids = tw.placeholder(Int64, ["n", "tokens"], "ids")
    bench.network("step", network.step(ids).outputs())

    settings = assembly.repository.settings("generation_config.json")
    attributes = _rules(settings) | _prompts(settings, assembly.config)
    attributes |= {"sampling_rate": rate, "window": window, "hop": hop, "frames": network.frames}
    attributes |= {"tokenizer": tokenizer_files.read(assembly.repository).text()}
    attributes |= {"context": network.longest}
    inputs = [tw.placeholder(String, ["n"], "audio"), bench.setting("language", "")]
    for name in ("start", "end", "segment"):
        bench.note(name, count="count")
    results = host_call("Transcribe", inputs, [*_OUTPUTS.values()], attributes)
    return dict(zip(_OUTPUTS, results, strict=True))


def _sound_settings(repository: Repository, frames: int) -> tuple[int, int, int, int]:
    """The samples in a second, in a frame and between frames, and the number of bands."""
    both = repository.settings("processor_config.json")
    file = repository.settings("preprocessor_config.json")
    if "feature_extractor" in both:
        file = Settings(both.file, both["feature_extractor"])
    rate, hop = file.get("sampling_rate", 16000), file.get("hop_length", 160)
    window, bands = file.get("n_fft", 400), file.get("feature_size", 80)
    if file.get("chunk_length", 30) * rate != frames * hop:
        raise file.refusal("chunk_length", f" The network reads {frames} frames.")
    file.one_of("padding_side", "right")
    file.refuse_others(*_HARMLESS)
    return rate, window, hop, bands


def _rules(settings: Settings) -> dict[str, object]:
    """How each token is chosen."""
    for key in (*_NEUTRAL, "encoder_repetition_penalty"):
        settings.one_of(key, 1)
    settings.one_of("temperature", 0, 1)
    if "no_timestamps_token_id" not in settings:
        raise ModelError(
            f"{settings.file} does not state no_timestamps_token_id. Copy that file from the "
            "model that this one was trained from, such as openai/whisper-base."
        )
    end = settings["eos_token_id"]
    if isinstance(end, list) and len(end) != 1:
        raise settings.refusal("eos_token_id")
    whole = ("no_timestamps_token_id", "max_initial_timestamp_index", "max_new_tokens")
    rules: dict[str, object] = {
        "eos_token_id": end[0] if isinstance(end, list) else end,
        **{key: settings.get(key) for key in (*whole, "decoder_start_token_id")},
        **{key: settings.get(key) or None for key in ("suppress_tokens", "begin_suppress_tokens")},
        "max_length": settings.get("max_length"),
        "no_speech_threshold": float(settings.get("no_speech_threshold", _NO_SPEECH)),
        "logprob_threshold": float(settings.get("logprob_threshold", -1)),
    }
    settings.refuse_others(*_OF_PROMPTS, "forced_decoder_ids", *_WITHOUT_EFFECT)
    return rules


def _prompts(settings: Settings, config: Settings) -> dict[str, Any]:
    """The languages' tokens, and the task's, which follows a language's."""
    if not settings.get("is_multilingual", True) or "lang_to_id" not in settings:
        return {}
    languages = {name.strip("<|>"): token for name, token in settings["lang_to_id"].items()}
    task = settings["task_to_id"][settings.one_of("task", "transcribe", "translate")]
    language, usual_task = language_code(str(settings.get("language", ""))), task
    if not language and "task" not in settings:  # The older way to state both.
        forced = dict(settings.get("forced_decoder_ids", config.get("forced_decoder_ids", ())))
        language = next((name for name in languages if languages[name] == forced.get(1)), "")
        usual_task = forced.get(2) if forced.get(2) in settings["task_to_id"].values() else None
    if language not in ("", *languages):
        raise settings.refusal("language", ' State it by its code, such as "fr".')
    return {
        "languages": list(languages),
        "language_ids": list(languages.values()),
        "language": language or None,
        "task_id": task,
        "usual_task_id": usual_task,
    }
