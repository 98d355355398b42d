"""Serve MiniLM behind its tokenizer, so that clients send raw text.

pip install tokenizers "tensorwright[serve,hub]"
tensorwright serve examples/serve_text.py:embed --batch
curl -d '{"instances": ["A cat sat."]}' http://127.0.0.1:8000/v1/models/embed:predict
"""

from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

import tensorwright as tw

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
WIDTH, MOST_TOKENS = 384, 256

description = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
description.padding, description.truncation = None, Truncation(MOST_TOKENS)
tokenizer = description.compile()
session = tw.Session(f"hf://{REPOSITORY}/onnx/model.onnx")


def tokenize(text: str) -> dict[str, Any]:
    ids = np.array(tokenizer.encode(text).ids, np.int64)
    mask, types = np.ones_like(ids), np.zeros_like(ids)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def embed_texts(inputs: dict[str, tw.Tensor[Any]]) -> dict[str, Any]:
    rows = map(tokenize, inputs["text"].tolist())
    # `map` batches texts of similar lengths, and trims the padding from each result.
    results = session.map(rows, pad=dict.fromkeys(session.signature.inputs, 0))
    means = [result["last_hidden_state"].numpy().mean(axis=0) for result in results]
    vectors = np.array(means, np.float32).reshape(-1, WIDTH)
    return {"embedding": vectors / np.linalg.norm(vectors, axis=1, keepdims=True)}


embed = tw.serving.Function(
    embed_texts,
    tw.Signature(
        [tw.Field("text", tw.String, ["batch"])],
        [tw.Field("embedding", tw.Float32, ["batch", WIDTH])],
    ),
)

if __name__ == "__main__":
    tw.serving.serve(embed, name="embed", batch=True)
