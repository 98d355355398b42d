"""Saves tiny random Whisper models, and transcribes with transformers' greedy decoding."""

import functools

import tokenizers
import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)


@torch.no_grad()
def save_model(folder, seed, settings, rules):
    """It reads two seconds at once, and has 20 words, two languages and 101 times."""
    torch.manual_seed(seed)
    names = "endoftext startoftranscript en de translate transcribe nospeech notimestamps"
    words = [*"abcdefghijklmnopqrst", *(f"<|{name}|>" for name in names.split())]
    vocabulary = tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "a")
    tokenizer = tokenizers.Tokenizer(vocabulary)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 20)
    ids |= {"decoder_start_token_id": 21, "begin_suppress_tokens": [20], "suppress_tokens": [1]}
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
    usual = {f"{side}_{key}": x for side in ("encoder", "decoder") for key, x in sizes.items()}
    usual |= {"d_model": 16, "vocab_size": 129, "num_mel_bins": 10}
    usual |= {"max_source_positions": 100, "max_target_positions": 24}
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(**usual | settings, **ids)
    )
    for weight in model.parameters():
        weight += torch.randn_like(weight) * 0.3
    model.proj_out.weight[28:] *= 0.5  # Or the times, being many, would leave no room for words.
    stated = {"no_timestamps_token_id": 27, "max_initial_timestamp_index": 10, "max_length": 24}
    if rules.get("is_multilingual", True):
        stated |= {"lang_to_id": {"<|en|>": 22, "<|de|>": 23}}
        stated |= {"task_to_id": {"translate": 24, "transcribe": 25}}
    model.generation_config = transformers.GenerationConfig(**ids | stated | rules)
    model.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=10, chunk_length=2).save_pretrained(folder)


@functools.cache
def loaded(source):
    kinds = ("WhisperForConditionalGeneration", "WhisperFeatureExtractor", "AutoTokenizer")
    return [getattr(transformers, kind).from_pretrained(source) for kind in kinds]


def transcribe(source, samples, language=None):
    """Each segment's start, end and text."""
    model, extractor, tokenizer = loaded(source)
    is_long = len(samples) > extractor.n_samples
    options = {"truncation": False, "padding": "longest"} if is_long else {}
    inputs = extractor(samples, sampling_rate=16000, return_tensors="pt", **options)
    result = model.generate(
        **inputs, language=language, return_timestamps=True, return_segments=True
    )
    end = model.generation_config.eos_token_id
    return [
        (float(x["start"]), float(x["end"]), tokenizer.decode(x["tokens"][x["tokens"] < end]))
        for x in result["segments"][0]
    ]
