"""Generation and transcription at int8, beside the other CPU engines on the same threads.

Each peer converts the model into `build/generation` the first time.
`python -m benchmarks.generation memory` measures only the share of the memory's speed.
"""

import contextlib
import difflib
import itertools
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import huggingface_hub
import numpy as np
import tokenizers

import tensorwright as tw
from benchmarks.harness import Row, interleave, save, save_table, with_unit
from benchmarks.peers import THREADS
from tensorwright._runtime.session import core_of
from tests.support.peers import peer
from tests.support.sound import RATE, speech, wav

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path(__file__).parents[1] / "build" / "generation"
SCRIPT = Path(__file__).with_name("generation_peers.py")
PEERS = {
    "llama.cpp Q8_0": "llama-cpp",
    "CTranslate2 int8": "generators",
    "openvino-genai int8": "generators",
    "llama.cpp Q4_0": "llama-cpp",
    "onnxruntime-genai int4": "generators",
}
"""The environment of each."""
STEPS = 32
FAR_PAST_THE_CACHES = 512 << 20
WORDS = "harbour boat ice market coffee tide island winter town sea post school week road bell door"
CASES = {
    "One sequence": (1, 64, STEPS + 1, 3),
    "16 sequences": (16, 64, STEPS + 1, 3),
    "A prompt of 256 tokens": (1, 256, 1, 3),
    "One sequence after 2,000 tokens": (1, 2000, STEPS + 1, 1),
}
"""The sequences, the tokens in each prompt, the new tokens, and the rounds."""


def downloaded(name):
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return huggingface_hub.snapshot_download(name, allow_patterns=patterns)


def folder_of(name):
    return FOLDER / name.replace(" ", "-").replace("/", "-")


def endless(source):
    """The same model with no token that ends a text, as the peers are told to ignore it."""
    folder = folder_of("tensorwright")
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(Path(source, name))
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": False}))
    return folder


def ours(session, tokenizer, prompts, count):
    """From text to text. Returns the same as a peer, with the tokens after the first ones."""
    texts, times = tokenizer.decode_batch(prompts), [[] for _ in prompts]
    generator, start = core_of(session).generator, time.perf_counter()
    futures = [
        generator.start(
            {"prompt": text, "max_tokens": count},
            None,
            raw=True,
            on_text=lambda _, own=own: own.append(time.perf_counter()),
        )
        for text, own in zip(texts, times, strict=True)
    ]
    results, end = [future.result() for future in futures], time.perf_counter()
    assert [int(x["completion_tokens"]) for x in results] == [count] * len(prompts)
    assert [int(x["prompt_tokens"]) for x in results] == [*map(len, prompts)]
    # Prompts are read in pieces, so the first sequences are some steps on when the last one starts.
    middle = max(own[0] for own in times)
    return middle - start, end - middle, sum(at > middle for own in times for at in own)


def theirs(call, name, prompts, count):
    first, rest, tokens = call("generate", name, folder_of(name), THREADS, prompts, count)
    assert [*map(len, tokens)] == [count] * len(prompts), name
    return first, rest, len(prompts) * (count - 1)


def opened(stack, source):
    """Our session, its tokenizer, and the ids of some words that are one token each."""
    tokenizer = tokenizers.Tokenizer.from_file(f"{source}/tokenizer.json")
    words = [ids[0] for x in WORDS.split() if len(ids := tokenizer.encode(f" {x}").ids) == 1]
    session = stack.enter_context(tw.Session(endless(source), precision="int8", threads=THREADS))
    return session, tokenizer, words


def generation(stack, peers=PEERS):
    source = downloaded(MODEL)
    session, tokenizer, words = opened(stack, source)
    calls = {x: stack.enter_context(peer(x, SCRIPT)) for x in {*peers.values()}}
    ways, random = {"ours": partial(ours, session, tokenizer)}, np.random.default_rng(0)
    for name, environment in peers.items():
        calls[environment]("prepare", name, source, folder_of(name))
        ways[name] = partial(theirs, calls[environment], name)
    for way in ways.values():
        way([words], 2)
    for case, (sequences, length, count, rounds) in CASES.items():
        rates = {name: [] for name in ways}
        for _, (name, way) in itertools.product(range(rounds), ways.items()):
            time.sleep(0.1)  # The last engine's threads go to sleep.
            # Fresh prompts, so that no engine finds their start in its cache.
            first, rest, tokens = way(random.choice(words, (sequences, length)).tolist(), count)
            rates[name].append(length / first if count == 1 else tokens / rest)
        own, *others = map(statistics.median, rates.values())
        yield from (Row(case, x, own, y, "tokens/s") for x, y in zip(peers, others, strict=True))


def transcription(stack, names=("openai/whisper-tiny", "openai/whisper-base")):
    """Both start from samples, are told the language, and give timed segments."""
    call, samples = stack.enter_context(peer("generators", SCRIPT)), speech("story")[: 22 * RATE]
    feeds = {"audio": [wav(samples)], "language": ["en"]}
    for name in names:
        source = downloaded(name)
        call("prepare", "CTranslate2 int8", source, folder_of(name))
        other = partial(call, "transcribe", source, folder_of(name), THREADS, samples)
        with tw.Session(source, precision="int8", threads=THREADS) as session:
            texts = session.run(feeds)["text"].item(), other()[1]
            assert difflib.SequenceMatcher(None, *map(str.split, texts)).ratio() > 0.9, texts
            seconds = []
            for _ in range(3):
                start = time.perf_counter()
                session.run(feeds)
                seconds.append((time.perf_counter() - start, other()[0]))
                time.sleep(0.1)
        yield Row(f"{name}, 22 s", "CTranslate2 int8", *np.median(seconds, axis=0).tolist())


def read_speed(pool, parts):
    """The bytes a second that the threads read, by the faster of two loops that only read."""
    loops = {
        "one stream": lambda: [*pool.map(np.max, parts)],
        "two streams": lambda: [*pool.map(lambda part: np.dot(*part), parts)],
    }
    return parts.nbytes / min(interleave(loops, 3).values())


def memory_share(stack):
    """A step of one sequence reads each weight, as one byte, and its whole cache."""
    session, tokenizer, words = opened(stack, downloaded(MODEL))
    core, random = core_of(session), np.random.default_rng(0)
    weights = sum(x.const_value.size for x in core.model._ir.graph.initializers.values())
    pool = stack.enter_context(ThreadPoolExecutor(THREADS))
    parts = np.ones((THREADS, 2, FAR_PAST_THE_CACHES // (THREADS * 8)), np.float32)
    ours(session, tokenizer, [words], 2)
    for case, (sequences, length, count, _) in CASES.items():
        if sequences == 1 and count > 1:
            step = weights + (length + count / 2) * core._networks.position_bytes
            speeds = []
            for _ in range(3):
                prompts = random.choice(words, (1, length)).tolist()
                _, seconds, tokens = ours(session, tokenizer, prompts, count)
                time.sleep(0.1)
                speeds.append((step * tokens / seconds, read_speed(pool, parts)))
            own, limit = (np.median(speeds, axis=0) / 1e9).tolist()
            yield [case, with_unit(own, "GB/s"), with_unit(limit, "GB/s"), f"{own / limit:.0%}"]


def main(memory_alone):
    with contextlib.ExitStack() as stack:
        headings = ["Case", "Its steps read", "A loop that only reads", "Share"]
        save_table("generation-memory", [headings, *memory_share(stack)])
    if not memory_alone:
        with contextlib.ExitStack() as stack:
            save("generation", [*generation(stack), *transcription(stack)])


if __name__ == "__main__":
    main(sys.argv[1:] == ["memory"])
