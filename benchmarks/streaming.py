"""Eight clients that stream chat replies over HTTP, beside the same rows in one process."""

import json
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import tensorwright as tw
from benchmarks.harness import save_table, with_unit
from tests.support.serving import serve_command

MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
PLACES = "harbour", "desert", "library", "market", "glacier", "factory", "garden", "station"
ROUNDS, TOKENS = 5, 96


def streamed(url, prompt):
    """A reply's text and its tokens. The client shares the cores, so it parses only at the end."""
    request = {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": TOKENS,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    body, address = json.dumps(request).encode(), urlsplit(url)
    head = b"POST /v1/chat/completions HTTP/1.1\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
    with socket.create_connection((address.hostname, address.port)) as link:
        link.sendall(head % len(body) + body)
        lines = b"".join(iter(lambda: link.recv(2**16), b"")).splitlines()
    *chunks, last = (json.loads(line[6:]) for line in lines if line.startswith(b"data: {"))
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    return text, last["usage"]["completion_tokens"]


def main():
    with (
        serve_command(MODEL, "--precision", "int8") as server,
        tw.Session(MODEL, precision="int8") as session,
        ThreadPoolExecutor(len(PLACES)) as pool,
    ):

        def over_http(prompts):
            return list(pool.map(lambda prompt: streamed(server.http, prompt), prompts))

        def in_process(prompts):
            return session.run({"prompt": prompts, "max_tokens": TOKENS})["text"].tolist()

        rates = {over_http: [], in_process: []}
        for turn in range(ROUNDS + 1):  # The first is a warm-up.
            prompts = [f"Write story {turn}, a long one, about a {place}." for place in PLACES]
            replies, seconds = {}, {}
            for way in [*rates][:: 1 if turn % 2 else -1]:
                start = time.perf_counter()
                replies[way] = way(prompts)
                seconds[way] = time.perf_counter() - start
            texts, counts = zip(*replies[over_http], strict=True)
            assert list(texts) == replies[in_process]
            for way in rates:
                rates[way].append(sum(counts) / seconds[way])
    medians = (with_unit(statistics.median(x[1:]), "tokens/s") for x in rates.values())
    return [["Case", "Streamed over HTTP", "One `run`, in process"], ["8 chats", *medians]]


if __name__ == "__main__":
    save_table("streaming", main())
