"""The other engines of `generation.py`. Each runs in an environment of its own.

`prepare` converts a model once, into a folder that is kept. `generate` takes token ids, chooses
greedily, and returns the seconds until every sequence has its first token, and the seconds after.
"""

import functools
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")
CONTEXT, MOST_SEQUENCES = 2304, 16


def timed(read_prompts, step, count):
    start = time.perf_counter()
    tokens = [read_prompts()]
    middle = time.perf_counter()
    for _ in range(count - 1):
        tokens.append(step(tokens[-1]))
    return middle - start, time.perf_counter() - middle, np.transpose(tokens).tolist()


def run_module(*arguments):
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, stdout=sys.stderr)


class LlamaCpp:
    @staticmethod
    def convert(source, target, precision):
        import gguf
        import ml_dtypes  # noqa: F401 - It gives NumPy the checkpoint's bfloat16.
        from safetensors.numpy import load_file

        config = json.loads(Path(source, "config.json").read_text())
        heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
        target.mkdir()
        writer = gguf.GGUFWriter(target / "model.gguf", "llama")
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(heads["q_proj"])
        writer.add_head_count_kv(heads["k_proj"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_vocab_size(config["vocab_size"])
        writer.add_tokenizer_model("none")
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        for name, stored in load_file(Path(source, "model.safetensors")).items():
            weight, kind = stored.astype(np.float32), None
            if count := heads.get(name.split(".")[-2]):  # It rotates neighbours, and not halves.
                halves = weight.reshape(count, 2, -1, weight.shape[1])
                weight = halves.swapaxes(1, 2).reshape(weight.shape)
            if weight.ndim == 2:  # Its own quantiser keeps 8 bits for a table of this width.
                kind = gguf.GGMLQuantizationType["Q8_0" if "embed" in name else precision]
                weight = gguf.quantize(weight, kind)
            writer.add_tensor(names.get_name(name, [".weight"]), weight, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def __init__(self, folder, threads):
        import llama_cpp as api
        from llama_cpp._logger import set_verbose

        set_verbose(False)
        api.llama_backend_init()
        path, options = bytes(folder / "model.gguf"), api.llama_context_default_params()
        self.api, self.model = (
            api,
            api.llama_model_load_from_file(path, api.llama_model_default_params()),
        )
        options.n_threads = options.n_threads_batch = threads
        options.n_batch, self.contexts = CONTEXT, {}
        for count, size in ((1, CONTEXT), (MOST_SEQUENCES, 256 * MOST_SEQUENCES)):
            options.n_seq_max, options.n_ctx = count, size
            self.contexts[count] = api.llama_init_from_model(self.model, options)
        self.batch = api.llama_batch_init(CONTEXT, 0, 1)
        self.words = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self.model))

    def generate(self, prompts, count):
        api, batch, context, done = self.api, self.batch, self.contexts[len(prompts)], 0
        api.llama_memory_clear(api.llama_get_memory(context), False)

        def read(rows):
            nonlocal done
            length = len(rows[0])
            for at, token in enumerate(token for row in rows for token in row):
                batch.token[at], batch.pos[at] = token, done + at % length
                batch.n_seq_id[at], batch.seq_id[at][0] = 1, at // length
                batch.logits[at] = at % length == length - 1
            batch.n_tokens, done = len(rows) * length, done + length
            assert api.llama_decode(context, batch) == 0
            logits = np.ctypeslib.as_array(api.llama_get_logits(context), (len(rows), self.words))
            return logits.argmax(axis=1).tolist()

        return timed(lambda: read(prompts), lambda tokens: read([[x] for x in tokens]), count)


class CTranslate2:
    @staticmethod
    def convert(source, target, precision):
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(source).convert(str(target), quantization=precision)

    def __init__(self, folder, threads):
        import ctranslate2

        self.generator = ctranslate2.Generator(str(folder), intra_threads=threads)
        self.words = json.loads((folder / "vocabulary.json").read_text())

    def generate(self, prompts, count):
        times, start = {}, time.perf_counter()
        results = self.generator.generate_batch(
            [[self.words[token] for token in prompt] for prompt in prompts],
            include_prompt_in_result=False,
            min_length=count,
            max_length=count,
            callback=lambda result: times.update({result.step: time.perf_counter()}),
        )
        first, last = min(times.values()), max(times.values())
        return first - start, last - first, [result.sequences_ids[0] for result in results]


class OpenVinoGenAi:
    @staticmethod
    def convert(source, target, precision):
        options = "--task", "text-generation-with-past", "--weight-format", precision
        run_module(
            "optimum.commands.optimum_cli", "export", "openvino", "-m", source, *options, target
        )

    def __init__(self, folder, threads):
        import openvino_genai

        scheduler = openvino_genai.SchedulerConfig()
        scheduler.max_num_batched_tokens = CONTEXT  # Its first step then reads all the prompts.
        options = {"INFERENCE_NUM_THREADS": threads}
        self.pipeline = openvino_genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", options)
        self.requests = itertools.count()

    def generate(self, prompts, count):
        import openvino
        import openvino_genai

        config = openvino_genai.GenerationConfig(max_new_tokens=count, ignore_eos=True)
        handles = [
            self.pipeline.add_request(next(self.requests), openvino.Tensor(np.array([ids])), config)
            for ids in prompts
        ]
        first, rest, _ = timed(self.pipeline.step, lambda _: self.pipeline.step(), count)
        assert not self.pipeline.has_non_finished_requests()
        return first, rest, [handle.read_all()[0].generated_ids for handle in handles]


class OnnxRuntimeGenAi:
    @staticmethod
    def convert(source, target, precision):
        options = "-p", precision, "-e", "cpu", "-c", target / "cache"
        extras = "--extra_options", "hf_token=false", "hf_remote=false"
        run_module(
            "onnxruntime_genai.models.builder", "-i", source, "-o", target, *options, *extras
        )

    def __init__(self, folder, threads):
        import onnxruntime_genai

        self.api, config = onnxruntime_genai, onnxruntime_genai.Config(str(folder))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.model = onnxruntime_genai.Model(config)

    def generate(self, prompts, count):
        options, length = self.api.GeneratorParams(self.model), len(prompts[0]) + count
        options.set_search_options(
            batch_size=len(prompts), min_length=length, max_length=length, do_sample=False
        )
        generator = self.api.Generator(self.model, options)

        def step(_):
            generator.generate_next_token()
            return generator.get_next_tokens().tolist()

        return timed(lambda: step(generator.append_tokens(np.array(prompts))), step, count)


ENGINES = {
    "llama.cpp": LlamaCpp,
    "CTranslate2": CTranslate2,
    "openvino-genai": OpenVinoGenAi,
    "onnxruntime-genai": OnnxRuntimeGenAi,
}


def prepare(peer, source, target):
    """`peer` is an engine and a precision, as in "llama.cpp Q8_0"."""
    if not target.exists():
        engine, precision = peer.split()
        draft = target.with_name(f"{target.name}.{os.getpid()}")
        ENGINES[engine].convert(source, draft, precision)
        draft.rename(target)


@functools.cache
def opened(peer, folder, threads):
    return ENGINES[peer.split()[0]](folder, threads)


def generate(peer, folder, threads, prompts, count):
    return opened(peer, folder, threads).generate(prompts, count)


@functools.cache
def whisper(source, folder, threads):
    import ctranslate2
    import transformers

    model = ctranslate2.models.Whisper(str(folder), intra_threads=threads)
    return model, transformers.WhisperProcessor.from_pretrained(source)


def transcribe(source, folder, threads, samples):
    """The seconds for CTranslate2 to transcribe English with timestamps, and the text."""
    import ctranslate2

    model, processor = whisper(source, folder, threads)
    start = time.perf_counter()
    features = processor(samples, sampling_rate=16_000, return_tensors="np").input_features
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>"]
    [result] = model.generate(ctranslate2.StorageView.from_array(features), [prompt], beam_size=1)
    seconds = time.perf_counter() - start
    return seconds, processor.decode(result.sequences_ids[0], skip_special_tokens=True)
