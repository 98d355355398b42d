"""The real models and inputs that the speed benchmarks run."""

import json
import random
import shutil
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

from tests.support import hub
from tests.support.importing import feeds_for
from tests.support.models import loaded

PAD = {"input_ids": 0, "attention_mask": 0, "token_type_ids": 0}
MOST_TOKENS = 256
EMBEDDER = "hf://sentence-transformers/all-MiniLM-L6-v2"
REAL_MODELS = {
    "minilm": "MiniLM",
    "reranker": "The reranker",
    "distilbert": "DistilBERT (optimum)",
    "distilbert-dynamo": "DistilBERT (dynamo)",
    "distilgpt2": "DistilGPT2",
    "dinov2": "DINOv2-small",
    "resnet": "ResNet-50",
}


def paragraphs(count=500):
    """Random paragraphs of Python's own help topics."""
    everything = [text for topic in topics.values() for text in topic.split("\n\n") if text.strip()]
    return random.Random(0).sample(everything, count)


def token_rows(texts):
    """One example of MiniLM's inputs for each text."""
    tokenizer = Tokenizer.from_file(hub.download(hub.MINILM_TOKENIZER))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    ids = [np.array(tokenizer.encode(text).ids, np.int64) for text in texts]
    return [
        {
            "input_ids": row,
            "attention_mask": np.ones_like(row),
            "token_type_ids": np.zeros_like(row),
        }
        for row in ids
    ]


def fastembed_folder(folder):
    """MiniLM as fastembed stores it, with texts cut where sentence-transformers cuts them."""
    shutil.copy(hub.download(hub.MINILM), folder)
    changes = {
        "config.json": {},
        "special_tokens_map.json": {},
        "tokenizer.json": {"padding": None},
        "tokenizer_config.json": {"model_max_length": MOST_TOKENS, "max_length": MOST_TOKENS},
    }
    for name, change in changes.items():
        settings = json.loads(Path(hub.download(f"Xenova/all-MiniLM-L6-v2/{name}")).read_text())
        (folder / name).write_text(json.dumps(settings | change))
    return str(folder)


def padded(rows):
    """The rows as one batch, padded with zeros."""
    longest = max(len(row["input_ids"]) for row in rows)
    batch = {name: np.zeros((len(rows), longest), np.int64) for name in PAD}
    for index, row in enumerate(rows):
        for name, values in row.items():
            batch[name][index, : len(values)] = values
    return batch


def real_model(name):
    """The path of a model from the hub, as an exporter wrote it."""
    return hub.download(hub.MINILM) if name == "minilm" else hub.exported(name)


def request_for(model, tokens=40):
    """One request: a sentence, a 224-pixel picture, or one step after a cached sentence."""
    is_cached = "position_ids" in loaded(model).signature.inputs
    return feeds_for(model, 1, 1 if is_cached else tokens, past=tokens, pixels=(224, 224))
