"""For each line of JSON read, run MiniLM on CTranslate2 and print a line."""

import functools
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import ctranslate2
import numpy as np

THREADS = int(sys.argv[1])
folder = tempfile.TemporaryDirectory()
converter = ctranslate2.converters.TransformersConverter("sentence-transformers/all-MiniLM-L6-v2")
converter.convert(folder.name, force=True)


@functools.cache
def encoder(precision, streams):
    return ctranslate2.Encoder(
        folder.name, compute_type=precision, inter_threads=streams, intra_threads=THREADS // streams
    )


def hidden(precision, streams, rows):
    return np.array(encoder(precision, streams).forward_batch(rows).last_hidden_state)


def answer(precision, batches, in_bulk, wants_means):
    streams = THREADS if in_bulk else 1
    with ThreadPoolExecutor(streams) as pool:
        results = list(pool.map(functools.partial(hidden, precision, streams), batches))
    return [result[0].mean(axis=0).tolist() for result in results] if wants_means else None


for line in sys.stdin:
    print(json.dumps(answer(*json.loads(line))), flush=True)
